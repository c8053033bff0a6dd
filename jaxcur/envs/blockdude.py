"""BlockDude: stack blocks to climb to the exit."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur import limits
from jaxcur.envs import maps
from jaxcur.envs.protocol import Variable, frozen
from jaxcur.errors import InputError
from jaxcur.xla.arrays import Array, Tree

_LEFT, _RIGHT, _UP, _PICK_UP, _PUT_DOWN = range(5)


@frozen
class DudeState:
    position: Array  # [2]
    facing: Array  # [] 1 is right
    holding: Array  # []
    blocks: Array  # [blocks, 2] a held block rides above the agent


@frozen
class BlockDude(maps.GridMap):
    """A side view in which the agent stacks blocks to reach an exit. Build one with `from_map`.

    Each step pays -1, and the exit ends the episode. The agent can climb one cell, fall any
    distance, and carry one block.
    """

    cells: Array  # [X, Y] character codes, padded
    size: Array  # [2] before padding
    start: DudeState
    exit: Array  # [2]
    ground: Array  # [X, Y] the highest solid cell at or below, or 0
    edges: Array  # [edges, 2]

    actions = ("left", "right", "up", "pick_up", "put_down")

    @classmethod
    def from_map(cls, map: str | Sequence[str]) -> "BlockDude":
        """Builds a domain from a map.

        Args:
          map: Text with a line for each row, or a list of rows, from the top down. `.` is free,
            `#` solid, `E` the exit, `B` a block, and `<` or `>` the agent, facing that way.

        Returns:
          The domain.

        Raises:
          InputError: If the map is ragged, too large, has an unknown cell, or does not have exactly
            one agent and one exit, or if the agent or a block is in mid-air.
        """
        grid = maps.parse_map(map, ".#<>EB")
        position = maps.find_one(grid, "<>", "start")
        blocks = np.argwhere(grid == "B").astype(np.int32)
        limits.enforce(len(blocks), limits.BLOCKS, "blocks", "make some of them solid")
        for what, (x, y) in [("agent", position), *(("block", block) for block in blocks)]:
            if y == 0 or grid[x, y - 1] not in "#B":
                raise InputError(
                    f"map {maps.place(grid, x, y)}: the {what} is in mid-air; put # or B below it"
                )
        solid = grid == "#"
        ground = np.maximum.accumulate(solid * np.arange(grid.shape[1], dtype=np.int32), axis=1)
        summits = [(x, ground[x, -1]) for x in range(len(grid) - 2, 0, -1) if solid[x].any()]
        edges = [(x, y) for x, y in summits if not (solid[x - 1, y] and solid[x + 1, y])]
        facing = np.array(grid[*position] == ">", np.int32)
        return cls(
            cells=maps.encode(grid),
            size=np.array(grid.shape, np.int32),
            start=DudeState(
                position=position, facing=facing, holding=np.array(False), blocks=blocks
            ),
            exit=maps.find_one(grid, "E", "exit"),
            ground=maps.padded(ground),
            edges=np.array(edges, np.int32).reshape(-1, 2),
        )

    @property
    def variables(self) -> list[Variable]:
        """ "facing", "holding", and the x and y offsets to the exit, each block and each edge."""
        # A held block can ride above the top row.
        reach = int(self.size[0]) - 1, int(self.size[1]) + 1
        objects = [("exit", (0.5, 0.5))]
        objects += [(f"block{i + 1}", (0.2, 0.5)) for i in range(len(self.start.blocks))]
        objects += [(f"edge{i + 1}", (0.3, 0.5)) for i in range(len(self.edges))]
        return [Variable("facing", 0, 1, 0.5), Variable("holding", 0, 1, 0.5)] + [
            Variable(f"{name}.{axis}", -bound, bound, width, fit=True)
            for name, widths in objects
            for axis, bound, width in zip("xy", reach, widths, strict=True)
        ]

    def reset(self, key: jax.Array) -> DudeState:
        """Starts an episode as the map shows it.

        Args:
          key: A JAX random key, which is not used.

        Returns:
          The first state.
        """
        return jax.tree.map(jnp.asarray, self.start)

    def step(
        self, key: jax.Array, state: DudeState, action: jax.Array
    ) -> tuple[DudeState, jax.Array, jax.Array]:
        """Walks, climbs, or picks up or puts down a block, where that is possible.

        Args:
          key: A JAX random key, which is not used.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`.

        Returns:
          The next state, the reward, and whether that state is terminal.
        """
        x, y = state.position
        block_x, block_y = state.blocks.T
        walking = action <= _RIGHT
        facing = jnp.where(walking, action, state.facing).astype(jnp.int32)
        ahead = x + 2 * facing - 1
        on_map = (ahead >= 0) & (ahead < self.size[0])

        def top(height: jax.Array) -> jax.Array:
            """The highest solid cell or block of the column ahead, at or below `height`."""
            ground = jnp.asarray(self.ground).at[ahead, height].get(mode="clip")
            stacked = jnp.where((block_x == ahead) & (block_y <= height), block_y, 0)
            return jnp.maximum(ground, stacked.max(initial=0))

        level = top(y)
        raised = top(y + 1)
        block_ahead = (block_x == ahead) & (block_y == y)
        walks = on_map & walking & (level < y)
        climbs = on_map & (action == _UP) & (jnp.where(state.holding, top(y + 2), raised) == y)
        lifts = (action == _PICK_UP) & ~state.holding & block_ahead.any() & (raised == y)
        drops = on_map & (action == _PUT_DOWN) & state.holding & (raised <= y)

        new_x = jnp.where(walks | climbs, ahead, x)
        new_y = jnp.where(walks, level + 1, y + climbs)
        in_hand = (state.holding & (block_x == x) & (block_y == y + 1)) | (lifts & block_ahead)
        moved = jnp.where(drops, jnp.stack([ahead, raised + 1]), jnp.stack([new_x, new_y + 1]))
        after = DudeState(
            position=jnp.stack([new_x, new_y]),
            facing=facing,
            holding=(state.holding | lifts) & ~drops,
            blocks=jnp.where(in_hand[:, None], moved[None], state.blocks),
        )
        return after, jnp.float32(-1), (after.position == self.exit).all()

    def observe(self, state: DudeState) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] two flags, and then offsets in cells.
        """
        objects = jnp.concatenate([self.exit[None], state.blocks, self.edges])
        offsets = (objects - state.position[None]).ravel()
        flags = jnp.stack([state.facing, state.holding])
        return jnp.concatenate([flags, offsets]).astype(jnp.float32)

    def own_keys(self) -> dict[str, Any]:
        return {"map": maps.map_rows(self.grid)}

    def succeeded(self, state: DudeState, reward: Tree, terminal: Tree) -> Tree:
        return terminal

    def at_goal(self, states: DudeState) -> np.ndarray:
        return np.asarray((states.position == self.exit[None]).all(-1))
