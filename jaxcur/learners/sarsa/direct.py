"""The direct engine, for any domain: it calls the step function and tile-codes what it observes."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs import dynamics
from jaxcur.envs.dynamics import DomainArgument, random_key
from jaxcur.envs.protocol import Domain, State, Transition
from jaxcur.envs.tabulation import state_code
from jaxcur.envs.task import Task
from jaxcur.learners.features import inputs_of
from jaxcur.learners.sarsa.engine import WeightSpaceEngine
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.state_index import StateIndex
from jaxcur.learners.sarsa.step import World
from jaxcur.learners.sarsa.tiles import (
    Formula,
    TileLayer,
    clipping_of,
    hashed_places,
    normalize,
    tile_coordinates,
)
from jaxcur.learners.sarsa.traces import Traces
from jaxcur.xla.arrays import Array, Tree, pad_rows
from jaxcur.xla.indexing import count_up, get
from jaxcur.xla.kernel import OneKernel, obstacles


class _Computed(NamedTuple):
    """Finds the slots from the observation."""

    columns: Array  # [variables] of the observation
    low: Array  # [variables]
    high: Array  # [variables]
    clipping: Array  # [2, variables]
    formulas: Formula  # Fields [layers, ...]
    firsts: Array  # [layers, tilings] the first slot of each tiling

    def slots(self, group: jax.Array, domain: Domain, state: State) -> jax.Array:
        own = jax.tree.map(lambda x: get(x, group), tuple(self))
        columns, low, high, clipping, formulas, firsts = own
        observation = jnp.asarray(domain.observe(state), jnp.float32)
        raw = jnp.clip(observation.at[columns].get(mode="promise_in_bounds"), *clipping)
        values = normalize(raw, low, high, jnp)
        tiles = tile_coordinates(values[None] / formulas.widths, firsts.shape[1], jnp)
        terms = tiles.astype(jnp.int32).astype(jnp.uint32) * formulas.strides[:, None]
        few = len(columns) <= 32  # Written out, a sum is faster to run and slower to compile.
        sums = (
            functools.reduce(operator.add, jnp.unstack(terms, axis=-1))
            if few
            else terms.sum(-1, jnp.uint32)
        )
        spread = hashed_places(sums, formulas.size[:, None])
        return firsts + jnp.where(formulas.hashed[:, None], spread, sums)


class Listed(NamedTuple):
    """Looks a listed state up, so that it uses the tabulated engine's slots."""

    states: StateIndex
    listed: Array  # [S, layers, tilings]

    def slots(self, group: jax.Array, domain: Domain, state: State) -> jax.Array:
        return get(self.listed, group, self.states.find(group, state_code(state)))


@dataclasses.dataclass(frozen=True)
class DomainWorld:
    domain: Domain
    coder: _Computed | Listed
    group: jax.Array

    def reset(self, stream: jax.Array) -> State:
        return self.domain.reset(random_key(jnp.stack([stream, jnp.uint32(0)])))

    def step(self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array) -> Transition:
        return self.transition(stream, t, state, action)[:3]

    def transition(
        self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array
    ) -> Transition:
        key = random_key(jnp.stack([stream, t + 1]))
        state, *outcome = dynamics.transition(self.domain, key, state, action.astype(jnp.int32))
        return state, *map(jnp.asarray, outcome, (jnp.float32, bool, jnp.float32))

    def features(self, state: State) -> jax.Array:
        return self.coder.slots(self.group, self.domain, state)

    def truncated(self, state: State) -> jax.Array:
        return dynamics.truncated(self.domain, state)


class DirectEngine(WeightSpaceEngine):
    @functools.cached_property
    def _index(self) -> StateIndex:
        assert self.task.listing
        return StateIndex.of(self.task.listing.codes)

    def world_data(self) -> Tree:
        return DomainArgument.of(self.task.compiled_form())

    def feature_data(self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int) -> Tree:
        if self.task.listing:
            return Listed(self._index, self.listed_slots(self.task, layers, offsets, rows))
        formulas = [layer.formula(self.task) for layer in layers]
        formulas += formulas[-1:] * (rows - len(layers))
        stacked = Formula(*map(np.stack, zip(*formulas, strict=True)))
        tilings = np.arange(self._tilings, dtype=np.uint32)
        inputs = inputs_of(self.task)
        return _Computed(
            columns=np.array(list(inputs), np.uint32),
            low=np.array([variable.low for variable in inputs.values()], np.float32),
            high=np.array([variable.high for variable in inputs.values()], np.float32),
            clipping=clipping_of(self.task).astype(np.float32),
            formulas=stacked,
            firsts=pad_rows(offsets, rows)[:, None] + stacked.size[:, None] * tilings,
        )

    @staticmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        world = DomainWorld(shared[0].domain, groups, group)
        return world, WeightSpaceEngine.traces(spec, shared, world)


def why_not_one_kernel(task: Task) -> str | None:
    """Compiles a loop of the domain's own functions, to see which path it takes on a CPU."""

    def play(argument: DomainArgument, words: jax.Array) -> jax.Array:
        domain, key = argument.domain, random_key(words)

        def step(t: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            state, reward, terminal, *_ = domain.step(key, carry[0], t.astype(jnp.int32))
            seen = jnp.sum(domain.observe(state)) + reward + terminal
            return state, carry[1] + seen.astype(jnp.float32)

        return count_up(0, words[0], step, (domain.reset(key), jnp.float32(0)))[1]

    form = DomainArgument.of(task.compiled_form())
    kernel, arguments = OneKernel(play), (form, np.zeros(2, np.uint32))
    if found := obstacles(kernel.plain.trace(*arguments).jaxpr.jaxpr):
        return f"it uses {', '.join(sorted(found))}"
    return "XLA declines" if kernel.chosen(*arguments) is kernel.plain else None
