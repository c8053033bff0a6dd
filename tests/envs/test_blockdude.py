import chex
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


class EpisodeTest(chex.TestCase):
    """The agent at (2, 1) needs the block at (1, 1) to climb the wall, whose top is (4, 2)."""

    level = dude(".....E ....## .B>.## ######")

    @chex.variants(with_jit=True, without_jit=True)
    def test_reset(self):
        state = self.variant(self.level.reset)(KEY)
        assert (state.position.tolist(), state.blocks.tolist()) == ([2, 1], [[1, 1]])
        assert (state.facing, state.holding) == (1, False)

    @chex.variants(with_jit=True, without_jit=True)
    def test_step_and_observe(self):
        step, observe = self.variant(self.level.step), self.variant(self.level.observe)
        state = self.level.reset(KEY)
        # Facing and holding, and then the offsets of the exit, the block and the wall's edge.
        assert observe(state).tolist() == [1, 0, 3, 2, -1, 0, 2, 1]
        for move, observation, terminal in [
            ("left", [0, 0, 3, 2, -1, 0, 2, 1], False),  # The block is in the way.
            ("pick_up", [0, 1, 3, 2, 0, 1, 2, 1], False),
            ("left", [0, 1, 4, 2, 0, 1, 3, 1], False),
            ("right", [1, 1, 3, 2, 0, 1, 2, 1], False),
            ("put_down", [1, 0, 3, 2, 1, 0, 2, 1], False),
            ("up", [1, 0, 2, 1, 0, -1, 1, 0], False),
            ("up", [1, 0, 1, 0, -1, -2, 0, -1], False),
            ("right", [1, 0, 0, 0, -2, -2, -1, -1], True),
        ]:
            state, *outcome = step(KEY, state, self.level.actions.index(move))
            assert outcome == [-1, terminal]
            assert observe(state).tolist() == observation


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
