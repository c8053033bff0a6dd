"""Sarsa(λ) as in a textbook, in float64 NumPy: the tests' oracle and the benchmark's baseline.

It shares no learning code with jaxcur, only the domains and the random numbers.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur.learners.features import inputs_of
from jaxcur.learners.session import trial_seeds
from jaxcur.search.planning import Planner
from jaxcur.xla.hashing import episode_stream, step_bits


class World(NamedTuple):
    """A task in plain Python. `stream` and `t` identify the random numbers."""

    reset: Callable[[Any], Any]  # (stream) -> state
    step: Callable[[Any, int, Any, int], tuple[Any, float, bool]]  # (stream, t, state, action)
    observe: Callable[[Any], np.ndarray]


def table_world(task: Any) -> World:
    table = task.transitions
    return World(
        lambda stream: 0,
        lambda stream, t, s, a: (
            table.successor[s, a],
            float(table.reward[s, a]),
            table.terminal[s, a],
        ),
        lambda state: table.observations[state],
    )


class NumpySarsa:
    def __init__(
        self, experiment: Any, trial: int, world: Callable[[Any], World] = table_world
    ) -> None:
        self.experiment, self.trial, self.world = experiment, trial, world
        self.tilings = experiment.agent.tilings or (
            4 if "north" in experiment.tasks[0].domain.actions else 8
        )
        self.layers: list[Any] = []  # The tasks that added them.
        self.rows: dict[Any, int] = {}  # A tile gets a row of the weights when it is first seen.
        self.weights = np.zeros((64, len(experiment.tasks[0].domain.actions)))

    def run(self, curriculum: Sequence[str]) -> tuple[list[float], list[int], list[float]]:
        """Returns the final task's returns, actions and evaluations."""
        for name in curriculum:
            self.train(self.experiment.by_name[name])
        return self.train(self.experiment.by_name[self.experiment.final], evaluate=True)

    def enter(self, task: Any) -> None:
        def fits(layer: Any) -> bool:
            names = {v.name for v in inputs_of(task).values()}
            return all(v.name in names for v in inputs_of(layer).values())

        if self.experiment.transfer == "subset" and not all(map(fits, self.layers[-1:])):
            self.layers = []
        self.layers = [*filter(fits, self.layers), task]

    def tiles(self, task: Any, observation: np.ndarray) -> list[int]:
        values = {}
        for column, v in inputs_of(task).items():
            raw = float(observation[column])
            inside = min(v.low, v.high) <= raw <= max(v.low, v.high)
            values[v.name] = 0.99 * (raw - v.low) / (v.high - v.low) if inside else 1.0
        rows = []
        for layer in self.layers:
            scaled = [values[v.name] / v.width for v in inputs_of(layer).values()]
            for k in range(self.tilings):
                tile = layer.name, k, *(math.floor(x - k / self.tilings + 1e-5) for x in scaled)
                rows.append(self.rows.setdefault(tile, len(self.rows)))
        return rows

    def values(self, rows: list[int]) -> np.ndarray:
        if len(self.rows) > len(self.weights):
            self.weights = np.pad(self.weights, [(0, len(self.rows)), (0, 0)])
        return self.weights[rows].sum(axis=0)

    def choose(self, values: np.ndarray, bits: int, epsilon: float) -> int:
        explore = bits >> 16 < round(epsilon * 2**16)
        options = np.flatnonzero(explore | (values == values.max()))
        return options[(bits & 0xFFFF) * len(options) >> 16]

    def best(self, values: np.ndarray) -> int:
        return int(values.argmax())

    @np.errstate(over="ignore")  # The hash wraps around.
    def train(
        self, task: Any, evaluate: bool = False
    ) -> tuple[list[float], list[int], list[float]]:
        self.enter(task)
        world, agent, count = self.world(task), self.experiment.agent, task.episodes
        (seed,) = trial_seeds(self.experiment.seed, task.name, [self.trial])
        step_size = agent.alpha / (len(self.layers) * self.tilings)
        returns, actions, evaluations = [], [], []
        for episode in range(count):
            epsilon = agent.epsilon * min(1, (count - 1 - episode) / (count / 4))
            stream = episode_stream(seed, np.uint32(episode))
            bits = step_bits(stream, np.arange(task.max_steps + 1, dtype=np.uint32)).tolist()
            state, total, trace = world.reset(stream), 0.0, np.zeros((0, self.weights.shape[1]))
            rows = self.tiles(task, world.observe(state))
            action = self.choose(self.values(rows), bits[0], epsilon)
            for t in range(task.max_steps):
                state, reward, terminal = world.step(stream, t, state, action)
                next_rows = self.tiles(task, world.observe(state))
                values = self.values(next_rows)
                next_action = self.choose(values, bits[t + 1], epsilon)
                target = reward + (0 if terminal else agent.gamma * values[next_action])
                error = target - self.values(rows)[action]
                if len(trace) < len(self.weights):
                    trace = np.pad(trace, [(0, len(self.weights) - len(trace)), (0, 0)])
                trace *= agent.gamma * agent.lambda_
                trace[rows, action] += 1
                self.weights += step_size * error * trace
                rows, action, total = next_rows, next_action, total + reward
                if terminal:
                    break
            returns.append(total)
            actions.append(t + 1)
            every = self.experiment.metrics.evaluate_every
            if evaluate and ((episode + 1) % every == 0 or episode + 1 == count):
                evaluations.append(self.greedy_return(task, world, seed, len(evaluations)))
        return returns, actions, evaluations

    def greedy_return(self, task: Any, world: World, seed: np.ndarray, phase: int) -> float:
        final = self.experiment.by_name[self.experiment.finals[0]]
        repeats, total = Planner(self.experiment).evaluation_in_episodes(final).episodes, 0.0
        for repeat in range(repeats):
            stream = episode_stream(seed, ~np.uint32(phase * repeats + repeat))
            state = world.reset(stream)
            for t in range(task.max_steps):
                action = self.best(self.values(self.tiles(task, world.observe(state))))
                state, reward, terminal = world.step(stream, t, state, action)
                total += reward
                if terminal:
                    break
        return total / repeats
