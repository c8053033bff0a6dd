"""MiniGrid's rules, and the fewest steps that win a level.

A cell is one number: see `encoding.py`.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.dynamics import Alignable, Dynamics
from jaxcur.envs.minigrid.encoding import (
    APPEARANCES,
    BOX,
    CONTENTS_SHIFT,
    DOOR,
    EMPTY,
    FLOOR,
    GOAL,
    GREY,
    KEY,
    LAVA,
    LOCKED,
    OPEN,
    PRIZE,
    UNSEEN,
    WALL,
    cell,
    unpack,
)
from jaxcur.envs.protocol import Variable, frozen
from jaxcur.xla.arrays import Array, Tree

# The numbers of `minigrid.core.actions`.
ACTIONS = ("left", "right", "forward", "pickup", "drop", "toggle", "done")
LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE, _ = range(len(ACTIONS))
_VISIBLE = 511  # The bits of a cell that an agent sees.


@frozen
class Level:
    cells: Array  # [side * side] by x and then y, with walls beyond the environment's own grid
    x: Array  # []
    y: Array  # []
    direction: Array  # [] east, south, west or north; y grows to the south
    carried: Array  # [] a cell
    time: Array  # []
    limit: Array  # [] the `max_steps` by which a late win is worth less
    sees_through_walls: Array  # []

    @property
    def side(self) -> int:
        return round(self.cells.shape[-1] ** 0.5)

    @property
    def heading(self) -> tuple[Tree, Tree]:
        sign = 1 - (self.direction & 2)
        vertical = self.direction & 1
        return sign * (1 - vertical), sign * vertical


@frozen
class Levels(Dynamics, Alignable):
    """A domain that starts each episode in one of its levels, at random."""

    pool: Level  # Fields [1, levels, ...]
    view: int  # The side of the square that the agent sees.

    actions = ACTIONS

    @property
    def variables(self) -> list[Variable]:
        places = np.ndindex(self.view, self.view)
        width = 0.5 / APPEARANCES
        return [Variable(f"cell{i}.{j}", 0, APPEARANCES, width) for i, j in places]

    @classmethod
    def aligned(cls, domains: Sequence["Levels"]) -> list["Levels"]:
        side = max(domain.pool.side for domain in domains)
        pools = [widened(domain.pool, side) for domain in domains]
        pool = jax.tree.map(lambda *fields: np.concatenate(fields, axis=1), *pools)
        counts = [domain.pool.x.shape[1] for domain in domains]
        spans = np.array([np.cumsum([0, *counts[:-1]]), counts], np.uint32).T
        pairs = zip(domains, spans, strict=True)
        return [_SomeLevels(pool=pool, view=domain.view, span=span) for domain, span in pairs]

    def reset(self, key: jax.Array) -> Level:
        words = jax.random.key_data(key)  # A key's bits are random already, and a draw is slow.
        return self.level(words[0] ^ words[1])

    def level(self, number: jax.Array) -> Level:
        """Returns the level with this uint32 number, modulo the number of levels."""
        index = self._level_index(number).astype(jnp.int32)
        return jax.tree.map(lambda field: _at(field, jnp.int32(0), index), self.pool)

    def _level_index(self, word: jax.Array) -> jax.Array:
        return word % self.pool.x.shape[1]

    def succeeded(self, state: Level, reward: Tree, terminal: Tree) -> Tree:
        return terminal & is_win(reward)

    def step(self, key: jax.Array, level: Level, action: jax.Array) -> tuple[Level, Tree, Tree]:
        return _stepped(level, action)

    def observe(self, level: Level) -> jax.Array:
        """Returns the cells of the original's "image", column by column."""
        return _observed(level, self.view)


@frozen
class _SomeLevels(Levels):
    """One task's part of a pool that several tasks share."""

    span: Array  # [2] the task's first level, and its number of levels

    def _level_index(self, word: jax.Array) -> jax.Array:
        return self.span[0] + word % self.span[1]


def is_win(reward: Tree) -> Tree:
    """Returns whether a step or an episode was won. MiniGrid pays for nothing else."""
    return reward > 0


# Training, evaluation and exploration call these two in a dozen places. `jit` traces each once.
@jax.jit
def _stepped(level: Level, action: jax.Array) -> tuple[Level, Tree, Tree]:
    dx, dy = level.heading
    ahead = (level.x + dx) * level.side + level.y + dy
    front = _at(level.cells, ahead).astype(jnp.int32)
    kind, colour, state = unpack(front)
    is_door = kind == DOOR
    hands_free = level.carried == EMPTY

    flat = (kind == EMPTY) | (kind == FLOOR) | (kind == GOAL) | (kind == LAVA)
    walks = (action == FORWARD) & (flat | (is_door & (state == OPEN)))
    lifts = (action == PICKUP) & hands_free & (kind >= KEY) & (kind <= BOX)
    drops = (action == DROP) & ~hands_free & (kind == EMPTY)
    has_key = (level.carried & _VISIBLE) == cell(KEY, colour)
    swings = (action == TOGGLE) & is_door & ((state != LOCKED) | has_key)
    unboxes = (action == TOGGLE) & (kind == BOX)

    held = front >> CONTENTS_SHIFT
    after = jnp.where(lifts, EMPTY, jnp.where(drops, level.carried, front))
    after = jnp.where(unboxes, jnp.where(held > 0, cell(KEY, held - 1), EMPTY), after)
    after = jnp.where(swings, cell(DOOR, colour, state == OPEN) + (front & PRIZE), after)
    places = jnp.arange(level.cells.size, dtype=jnp.int32)
    moved = Level(
        cells=jnp.where(places == ahead, after.astype(level.cells.dtype), level.cells),
        x=level.x + walks * dx,
        y=level.y + walks * dy,
        direction=(level.direction + (action == RIGHT) - (action == LEFT)) & 3,
        carried=jnp.where(lifts, front, jnp.where(drops, EMPTY, level.carried)),
        time=level.time + 1,
        limit=level.limit,
        sees_through_walls=level.sees_through_walls,
    )
    claims = ((front & PRIZE) > 0) & (lifts | (swings & (state != OPEN)))
    wins = claims | (walks & (kind == GOAL))
    reward = wins * (1 - 0.9 * moved.time.astype(jnp.float32) / level.limit.astype(jnp.float32))
    return moved, reward, wins | (walks & (kind == LAVA))


@functools.partial(jax.jit, static_argnames="view")
def _observed(level: Level, view: int) -> jax.Array:
    side = level.side
    (dx, dy) = level.heading
    column, row = np.indices((view, view), np.int32)
    sideways = column - view // 2
    onwards = view - 1 - row
    x = level.x + onwards * dx - sideways * dy
    y = level.y + onwards * dy + sideways * dx
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
    found = _at(level.cells, jnp.where(inside, x * side + y, 0)).astype(jnp.int32) & _VISIBLE
    cells = jnp.where(inside, found, cell(WALL, GREY))
    seen = jnp.where(_lit(cells) | level.sees_through_walls, cells, UNSEEN)
    is_agents_cell = (sideways == 0) & (onwards == 0)
    return jnp.where(is_agents_cell, level.carried & _VISIBLE, seen).ravel().astype(jnp.float32)


def _at(array: Array, *index: Tree) -> jax.Array:
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _lit(cells: jax.Array) -> jax.Array:
    """Returns the visible cells. Sight spreads along each row through clear cells, then ahead."""
    view = len(cells)
    kind, _, state = unpack(cells)
    clear = (kind != WALL) & ((kind != DOOR) | (state == OPEN))
    bits = (1 << np.arange(view, dtype=np.int32))[:, None]
    passable = jnp.where(clear, bits, 0).sum(axis=0, dtype=jnp.int32)  # A bit mask for each row.

    def rise(light: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        def spread(sources: jax.Array, _: int) -> jax.Array:
            return (sources | sources << 1 | sources >> 1) & row

        sources = functools.reduce(spread, range(view - 1), light & row)
        glow = sources | sources << 1 | sources >> 1
        return glow, light | glow

    # On a GPU each trip of a loop would launch kernels of its own.
    _, rows = jax.lax.scan(rise, jnp.int32(1 << view // 2), passable, reverse=True, unroll=True)
    return (rows[None] & bits) > 0


def widened(levels: Level, side: int) -> Level:
    """Adds walls, so that grids of different sizes have one shape."""
    leading = levels.cells.shape[:-1]
    extra = side - levels.side
    squares = np.reshape(levels.cells, (*leading, levels.side, levels.side))
    padding = [(0, 0)] * len(leading) + [(0, extra)] * 2
    cells = np.pad(squares, padding, constant_values=cell(WALL, GREY)).reshape(*leading, -1)
    return dataclasses.replace(levels, cells=cells)


def fewest_steps(pool: Level) -> np.ndarray:
    """Returns one number for each level, as if no door were locked and nothing lay in the way."""
    from scipy import sparse
    from scipy.sparse import csgraph

    cells = np.asarray(pool.cells[0], np.int32)
    side = pool.side
    kind, _, state = unpack(cells.ravel())
    # A node is a cell that can be entered, in any level, and one of four directions.
    free = np.flatnonzero((kind != WALL) & (kind != LAVA))
    node = np.full(cells.size, -1)
    node[free] = 4 * np.arange(len(free))
    poses = node[free][:, None] + np.arange(4)
    ahead = (free[:, None] + [side, 1, -side, -1]).clip(0, cells.size - 1)
    enters = node[ahead] >= 0
    cost = 1 + ((kind == DOOR) & (state != OPEN))[ahead]
    sources = poses[enters], poses, poses
    targets = (node[ahead] + np.arange(4))[enters], np.roll(poses, 1, 1), np.roll(poses, -1, 1)
    edges = np.concatenate(sources, axis=None), np.concatenate(targets, axis=None)
    weights = np.append(cost[enters], np.ones(2 * poses.size))
    graph = sparse.csr_array((weights, edges), (poses.size, poses.size))
    firsts = cells.shape[1] * np.arange(len(cells)) + pool.x[0] * side + pool.y[0]
    steps = csgraph.dijkstra(graph, indices=node[firsts] + pool.direction[0], min_only=True)
    wins = ((kind == GOAL) | (cells.ravel() & PRIZE > 0))[ahead]
    fewest = np.full(len(cells), np.inf)
    np.minimum.at(fewest, free // cells.shape[1], np.where(wins, steps[poses] + 1, np.inf).min(1))
    return fewest
