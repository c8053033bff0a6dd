"""The `Learner` protocol, its adapters, and the kinds of learner that a file can name."""
