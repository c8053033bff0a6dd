import numpy as np

from jaxcur.envs.minigrid import encoding
from jaxcur.envs.minigrid.original import needed_keys


def test_each_level_with_a_key_gives_the_one_that_opens_the_way_to_the_goal():
    cells = np.full((4, 5, 5), encoding.EMPTY, np.int16)
    cells[:, 3] = encoding.WALL
    cells[:, 3, 2] = encoding.cell(encoding.DOOR, 2, encoding.LOCKED)
    cells[:, 4, 4] = encoding.GOAL
    cells[0, 1, 2] = encoding.cell(encoding.KEY, 0)
    cells[2, 0, 0] = encoding.cell(encoding.KEY, 1)
    cells[2, 2, 1] = encoding.cell(encoding.KEY, 2)
    cells[3, 0, 4] = encoding.BOX + (3 << encoding.CONTENTS_SHIFT)
    levels, x, y = needed_keys(cells)
    assert (levels.tolist(), x.tolist(), y.tolist()) == ([0, 2, 3], [1, 2, 0], [2, 1, 4])
