import contextlib

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxcur
from jaxcur.envs.dynamics import DomainArgument

KEY = jax.random.key(0)
MOVES = st.lists(st.integers(0, 19), min_size=40, max_size=40)


@jax.jit
def walk(argument, moves):
    def step(state, move):
        state = argument.domain.step(KEY, state, move % len(argument.domain.actions))[0]
        return state, state

    return jax.lax.scan(step, argument.domain.reset(KEY), moves)[1]


def rectangles(cells):
    def rows(width):
        return st.lists(st.text(cells, min_size=width, max_size=width), min_size=1, max_size=4)

    return st.integers(1, 4).flatmap(rows).map("\n".join)


@settings(max_examples=400)
@given(st.text() | st.text(".#ATFP<>EB \n\r\t") | rectangles("..#ATFP") | rectangles(".##<EB"))
def test_any_text_parses_or_raises_our_error(text):
    for domain in (jaxcur.GridWorld, jaxcur.BlockDude):
        with contextlib.suppress(jaxcur.InputError):
            assert domain.from_map(text).grid.size == len("".join(text.split()))


@settings(max_examples=40)
@given(st.permutations("AT#####FP" + "." * 11), MOVES)
def test_gridworld_agent_stays_on_free_cells(cells, moves):
    world = jaxcur.GridWorld.from_map("\n".join("".join(cells[i::4]) for i in range(4)))
    positions = np.array(walk(DomainArgument.of(world), np.array(moves)).position)
    assert (positions >= 0).all()
    assert (world.grid[*positions.T] != "#").all()


@settings(max_examples=60)
@given(st.lists(st.integers(1, 3), min_size=6, max_size=6), st.permutations([*"BBB>E."]), MOVES)
def test_blockdude_conserves_blocks_and_enters_no_wall(heights, items, moves):
    columns = [("#" * h + item).ljust(9, ".") for h, item in zip(heights, items, strict=True)]
    level = jaxcur.BlockDude.from_map("\n".join(map("".join, [*zip(*columns, strict=True)][::-1])))
    states = jax.device_get(walk(DomainArgument.of(level), np.array(moves)))
    for agent, holding, blocks in zip(states.position, states.holding, states.blocks, strict=True):
        occupied = {tuple(agent), *map(tuple, blocks)}
        assert len(occupied) == 4
        assert all(level.grid[x, y] != "#" for x, y in occupied)
        assert all(level.grid[x, y - 1] == "#" or (x, y - 1) in occupied for x, y in occupied)
        assert holding == ((agent[0], agent[1] + 1) in occupied)
