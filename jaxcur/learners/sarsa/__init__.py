"""The paper's learner: Sarsa(λ) over layers of tiles.

The method:
  step.py: One step of Sarsa(λ), and how it relates to the textbook's.
  traces.py: The lazy eligibility traces on which that step works.
  tiles.py: Tile coding.
  transfer.py: The paper's transfer equation.

The learner:
  learner.py, settings.py: The public class `Sarsa`, and its settings.
  task_set.py: What the learner derives from its tasks, such as each task's layer and engine.
  engines.py, worlds.py: How a task and an agent's weights enter compiled code.

A fixed number of episodes in one task starts at batching.py. A CPU then runs episodes.py or
simd.py, and an accelerator runs vmapped_batching.py and vmapped_loop.py. Any other stage is a
session, which starts at session.py and runs resumable.py.

Words:
  layer: The tilings and weights that one task adds to an agent.
  slot: The row that a tile has in the weights.
  item: The agents of one curriculum in a batch, one agent for each trial.
  lesson: A task's engine, with the constants and the values of ε for one stage in that task.
  group: Agents in one task with the same layers, who therefore have the same features.
  fold: To move what the lazy traces have gathered into the weights. See traces.py.
  stream: The uint32 from which all random numbers of an episode are hashed.

In shapes, S is the number of states and A is the number of actions. Both may be padded.
"""
