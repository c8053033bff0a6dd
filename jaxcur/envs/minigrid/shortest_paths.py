"""A lower bound on the steps that it takes to win a level."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxcur.envs.minigrid import encoding
from jaxcur.envs.minigrid.rules import Level


def fewest_steps(pool: Level) -> np.ndarray:
    """Returns one number for each level, as if no door were locked and nothing lay in the way."""
    cells, side = np.asarray(pool.cells[0], np.int32), pool.side
    kind, _, state = encoding.unpack(cells.ravel())
    # A node is a cell that can be entered, in any level, and one of four directions.
    free = np.flatnonzero((kind != encoding.WALL) & (kind != encoding.LAVA))
    node = np.full(cells.size, -1)
    node[free] = 4 * np.arange(len(free))
    own = node[free][:, None] + np.arange(4)
    ahead = (free[:, None] + [side, 1, -side, -1]).clip(0, cells.size - 1)
    enters = node[ahead] >= 0
    cost = 1 + ((kind == encoding.DOOR) & (state != encoding.OPEN))[ahead]
    sources = own[enters], own, own
    targets = (node[ahead] + np.arange(4))[enters], np.roll(own, 1, 1), np.roll(own, -1, 1)
    edges = np.concatenate(sources, axis=None), np.concatenate(targets, axis=None)
    weights = np.append(cost[enters], np.ones(2 * own.size))
    graph = sparse.csr_array((weights, edges), (own.size, own.size))
    firsts = cells.shape[1] * np.arange(len(cells)) + pool.x[0] * side + pool.y[0]
    steps = csgraph.dijkstra(graph, indices=node[firsts] + pool.direction[0], min_only=True)
    wins = ((kind == encoding.GOAL) | (cells.ravel() & encoding.PRIZE > 0))[ahead]
    fewest = np.full(len(cells), np.inf)
    np.minimum.at(fewest, free // cells.shape[1], np.where(wins, steps[own] + 1, np.inf).min(1))
    return fewest
