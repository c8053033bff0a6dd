"""Training in one stage: the loop, its events, and the state that it can be resumed from."""
