import jax
import numpy as np
import pytest

from jaxcur.envs.maps import map_rows
from tests.helpers import dude

KEY = jax.random.key(0)


def drawn(level, state):
    cells = np.where(np.isin(level.grid, list("<>B")), ".", level.grid)
    cells[*np.array(state.blocks).T] = "B"
    cells[*np.array(state.position)] = "<>"[int(state.facing)]
    return " ".join(map_rows(cells))


@pytest.mark.parametrize("compile", [jax.jit, lambda step: step])
@pytest.mark.parametrize(
    ("before", "moves", "after"),
    [
        ("E... .>.. ####", "right", "E... ..>. ####"),
        ("E... .>.. ####", "left", "E... <... ####"),
        ("E... #>.. ####", "left", "E... #<.. ####"),  # A wall only turns it.
        ("...E >... ####", "left up pick_up", "...E <... ####"),  # So does the map's edge.
        (">..E #... #... ####", "right", "...E #... #>.. ####"),  # It falls.
        ("E... .>#. ####", "up", "E.>. ..#. ####"),
        ("E.#. .>#. ####", "up", "E.#. .>#. ####"),  # Too high.
        ("E... .>.. ####", "up", "E... .>.. ####"),  # Nothing to climb.
        ("E... .>B. ####", "right up", "E.>. ..B. ####"),
        ("E... .>B. ####", "pick_up", "EB.. .>.. ####"),
        ("E.B. .>B. ####", "pick_up", "E.B. .>B. ####"),  # Another lies on it.
        ("E... B>B. ####", "pick_up left pick_up", "EB.. B<.. ####"),  # Hands are full.
        ("E... .>B. ####", "pick_up right put_down", "E... ..>B ####"),
        ("E... >B.. ##.. ####", "pick_up right put_down", "E... .>.. ##B. ####"),  # It drops.
        ("E... .... >B#. ####", "pick_up right put_down", "E... ..B. .>#. ####"),  # Onto a step.
        ("E... ..#. >B#. ####", "pick_up right put_down", "E... .B#. .>#. ####"),  # No room.
        ("E... .... >B#. ####", "pick_up right up", "E.B. ..>. ..#. ####"),
        ("E.#. .... >B#. ####", "pick_up right up", "E.#. .B.. .>#. ####"),  # The block would hit.
    ],
)
def test_moves(compile, before, moves, after):
    level = dude(before)
    state, step = level.reset(KEY), compile(level.step)
    for move in moves.split():
        state, reward, terminal = step(KEY, state, level.actions.index(move))
        assert (reward, terminal) == (-1, False)
    assert drawn(level, state) == after


def test_the_exit_ends_the_episode():
    level = dude(">E ##")
    assert level.step(KEY, level.reset(KEY), level.actions.index("right"))[2]


def test_blocks_count_from_the_left_and_edges_from_the_right():
    level = dude("#......# #B.#..E# #B<#.### ########")
    names = [variable.name for variable in level.variables]
    assert dict(zip(names, level.observe(level.reset(KEY)).tolist(), strict=True)) == {
        **{"facing": 0, "holding": 0, "exit.x": 4, "exit.y": 1},
        **{"block1.x": -1, "block1.y": 0, "block2.x": -1, "block2.y": 1},
        **{"edge1.x": 3, "edge1.y": 0, "edge2.x": 1, "edge2.y": 1},
    }
