"""Proximal policy optimization (Schulman et al., 2017, arXiv 1707.06347).

Start at `algorithm.py`, which trains one agent. It gathers experience with `rollout.py`, in the
environments of `vector_env.py`, and fits the network of `network.py` by the equations in
`objective.py`.

`learner.py` builds that algorithm for an experiment's tasks, and `session.py` runs it for a batch
of agents. For environments that are written in Python, `python_loop.py` and `acting.py` take the
place of the compiled rollout.
"""
