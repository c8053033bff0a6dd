"""A network for MiniGrid's large mazes, which begins with a 1×1 convolution.

The built-in network has separate weights for each place in the view. This one reads every cell's
kind and colour with the same weights first, so what it learns of a red key in one place holds in
all. A step takes nearly four times as long. From this folder:

    jaxcur train ObstructedMaze-2Dlhb-v1 --total_steps=20000000 --set=agent.flatten=false \
        --set=agent.network=minigrid_convolution:Network
"""

import jax
import jax.numpy as jnp


class Network:
    """It has the `init` and `apply` of a Flax module, and takes [batch, view, view, channels]."""

    def __init__(self, actions: int, channels: int = 16, hidden: int = 64) -> None:
        self.actions, self.channels, self.hidden = actions, channels, hidden

    def init(self, key: jax.Array, views: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        _, width, height, depth = views.shape
        hidden, flat = self.hidden, width * height * self.channels
        body = [(depth, self.channels), (flat, hidden), (hidden, hidden)]
        shapes, gains = [*body, (hidden, self.actions), (hidden, 1)], [*[2**0.5] * 3, 0.01, 1]
        return [
            (jax.nn.initializers.orthogonal(gain)(own, shape), jnp.zeros(shape[1]))
            for own, shape, gain in zip(jax.random.split(key, 5), shapes, gains, strict=True)
        ]

    def apply(
        self, layers: list[tuple[jax.Array, jax.Array]], views: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        def dense(index: int, x: jax.Array) -> jax.Array:
            return x @ layers[index][0] + layers[index][1][None]

        cells = jax.nn.relu(dense(0, views.reshape(-1, views.shape[-1])))
        top = jnp.tanh(dense(2, jnp.tanh(dense(1, cells.reshape(len(views), -1)))))
        return dense(3, top), dense(4, top)[:, 0]
