"""The learning algorithms, and the policies that they save.

Start at `interface.py`, through which the rest of jaxcur uses any learner. The packages `ppo`,
`sarsa` and `sb3` hold the built-in learners, and `custom` adapts a user's own.
"""
