"""Runs `resumable.py` for the trials of one run. It uses the CPU, even beside an accelerator."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxcur.domains import traits
from jaxcur.domains.task import Task
from jaxcur.domains.tracing import DomainArgument
from jaxcur.errors import InputError
from jaxcur.learners.protocol import Agents
from jaxcur.learners.sarsa import resumable
from jaxcur.learners.sarsa.direct import DirectEngine, Listed
from jaxcur.learners.sarsa.engine import SarsaAgents, has_diverged
from jaxcur.learners.sarsa.episodes import CHANCE_SCALE
from jaxcur.learners.sarsa.resumable import Cursor, Orders, Worlds
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.tabulated import LargeTabulatedEngine
from jaxcur.learners.sarsa.transfer import Layers
from jaxcur.learners.session import Entry, Session
from jaxcur.xla.arrays import Tree
from jaxcur.xla.indexing import count_up, get, put
from jaxcur.xla.kernel import OneKernel
from jaxcur.xla.padding import bucket, pad_rows

if TYPE_CHECKING:
    from jaxcur.learners.sarsa.learner import Sarsa

_LANES, _CALL_BYTES = 10, 2**22


def _advance_all(spec: LoopSpec, worlds: Worlds, cursors: Cursor, orders: Orders) -> Cursor:
    def one(lane: jax.Array, cursors: Cursor) -> Cursor:
        own = jax.tree.map(lambda array: get(array, lane), (cursors, orders))
        after = resumable.advance(spec, worlds, *own)
        return jax.tree.map(lambda array, value: put(array, value, lane), cursors, after)

    return count_up(0, len(orders.seed), one, cursors)


def _evaluate_all(spec: LoopSpec, worlds: Worlds, *lanes: jax.Array) -> jax.Array:
    def one(lane: jax.Array, returns: jax.Array) -> jax.Array:
        return put(returns, resumable.evaluate(spec, worlds, *(get(x, lane) for x in lanes)), lane)

    return count_up(0, len(lanes[0]), one, jax.numpy.zeros(len(lanes[0]), np.float32))


@functools.lru_cache(maxsize=256)
def _compiled(function: Callable[..., Tree], spec: LoopSpec) -> Callable[..., Tree]:
    if function is resumable.first_cursor:
        return jax.jit(jax.vmap(functools.partial(function, spec), (None, 0)))
    return OneKernel(functools.partial(function, spec))


def stack_worlds(
    learner: "Sarsa",
    tasks: Sequence[Task],
    layers: Layers,
    readable: Sequence[Layers],
    *,
    evaluation: bool = False,
) -> Worlds:
    """`layers` are the agent's, and `readable` those of them that each task uses."""
    sizes = [learner.layer(name).slots for name in layers]
    offsets = dict(zip(layers, np.cumsum([0, *sizes[:-1]], dtype=np.uint32), strict=True))
    tabulated = all(not isinstance(learner.engine(task.name), DirectEngine) for task in tasks)
    rows, each = bucket(max(map(len, readable)), 4), []
    for task, names in zip(tasks, readable, strict=True):
        kind = LargeTabulatedEngine if tabulated else DirectEngine
        engine = kind(task, learner.settings.alpha, learner.tilings)
        # With no layer to read, the task's own stands in for the shapes.
        own = [learner.layer(name) for name in names or [task.name]]
        firsts = np.array([offsets[name] for name in names] or [0], np.uint32)
        form = (
            None
            if tabulated
            else DomainArgument.of(traits.compiled_form(task, evaluation=evaluation))
        )
        counts = np.uint32(len(names)), engine.step_size(len(own)), np.uint32(task.max_steps)
        each.append(
            Worlds(form or engine.world_data(), engine.feature_data(own, firsts, rows), *counts)
        )
    return jax.device_put(_stacked(each, tabulated), jax.devices("cpu")[0])


def _stacked(each: list[Worlds], tabulated: bool) -> Worlds:
    if tabulated or all(isinstance(worlds.slots, Listed) for worlds in each):
        states = max(64, *(len(jax.tree.leaves(worlds.slots)[-1]) for worlds in each))

        def padded(array: np.ndarray) -> np.ndarray:
            return np.resize(array, (states, *array.shape[1:]))

        names = ("dynamics", "slots") if tabulated else ("slots",)
        each = [w._replace(**{n: jax.tree.map(padded, getattr(w, n)) for n in names}) for w in each]
    try:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    except ValueError:
        raise InputError(
            "Sarsa(λ) mixes tasks that are all tabulated, or whose domains differ only in the "
            "values of their arrays and that have as many variables"
        ) from None


class SarsaSession(Session):
    def __init__(self, learner: "Sarsa", entry: Entry) -> None:
        self._learner, self._entry, tasks = learner, entry, entry.plan.tasks
        self._agents = agents = learner.entering(entry.batch[0], tasks, len(entry.seeds))
        self._worlds = learner.worlds(tasks, agents.layers, True, False)
        self._spec = learner.pausing_spec(tasks)
        weights = np.concatenate(agents.weights)
        weights = pad_rows(weights, 4 ** -(-(max(len(weights), 512) - 1).bit_length() // 2))
        self._width = 1 if _LANES * 2 * weights[:, 0].nbytes > _CALL_BYTES else _LANES
        first = _compiled(resumable.first_cursor, self._spec)
        self._cursors = [first(self._worlds, x) for x in self._calls(weights.swapaxes(0, 1))]
        self.prefer(np.full((len(entry.seeds), len(tasks)), 1 / len(tasks)))

    def _calls(self, array: np.ndarray) -> np.ndarray:
        """Returns [calls, lanes, ...]. The lanes that only fill a call are given nothing to do."""
        padded = pad_rows(array, -(-len(array) // self._width) * self._width)
        return padded.reshape(-1, self._width, *array.shape[1:])

    def _gathered(self, field: Callable[[Cursor], Tree]) -> np.ndarray:
        return np.concatenate([np.asarray(field(c)) for c in self._cursors])[
            : len(self._entry.seeds)
        ]

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        orders = Orders(
            seed=self._entry.seeds,
            steps=steps.astype(np.uint32),
            episodes=episodes.astype(np.uint32),
            chances=np.rint(self.chances.cumsum(axis=1) * CHANCE_SCALE).astype(np.uint32),
            epsilon=np.full(len(steps), self._learner.settings.epsilon, np.float32),
            length=self._entry.lengths.astype(np.float32),
            in_steps=np.full(len(steps), self._entry.plan.in_steps),
        )
        calls = map(Orders._make, zip(*map(self._calls, orders), strict=True))  # type: ignore[arg-type]
        compiled = functools.partial(_compiled(_advance_all, self._spec), self._worlds)
        self._cursors = list(map(compiled, self._cursors, calls))
        return self._gathered(lambda c: c.steps), self._gathered(lambda c: c.episodes).astype(
            np.int64
        )

    def evaluate(
        self, task: Task, lanes: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        learner, count = self._learner, len(self._entry.seeds)
        worlds = learner.worlds((task,), self._agents.layers, task in self._entry.plan.tasks, True)
        all_seeds, repeats = np.zeros((count, 2), np.uint32), np.zeros(count, np.uint32)
        all_seeds[lanes], repeats[lanes] = seeds, 1 if task.transitions else episodes
        spec = dataclasses.replace(self._spec, max_steps=1)  # It is no constant of this loop.
        compiled = functools.partial(_compiled(_evaluate_all, spec), worlds)
        weights = (cursor.memory[0] for cursor in self._cursors)
        returns = map(compiled, weights, self._calls(all_seeds), self._calls(repeats))
        return np.concatenate(list(map(np.asarray, returns)))[lanes]

    def finish(self) -> tuple[list[Agents], np.ndarray]:
        agents, actions = self._agents, self._spec.action_count
        peaks = self._gathered(lambda c: c.peak), self._gathered(lambda c: c.largest_return)
        diverged = agents.diverged | has_diverged(*peaks)
        learned = self._gathered(lambda c: c.memory[0])[:, :, :actions, 0].swapaxes(0, 1)
        *parts, _ = np.split(learned, np.cumsum(list(map(len, agents.weights))))
        return [SarsaAgents(agents.layers, tuple(x.copy() for x in parts), diverged)], diverged
