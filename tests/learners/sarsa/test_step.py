"""One step of Sarsa(λ), worked out by hand."""

import functools

import chex
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.step import Behaviour, first_step, fold, learn_step, sarsa_update
from jaxcur.learners.sarsa.traces import StateTraces, WeightTraces
from jaxcur.learners.sarsa.vmapped_loop import VmappedStateTraces, VmappedWeightTraces
from jaxcur.learners.sarsa.worlds import Tables, TabulatedWorld


def spec_for(vmapped):
    """γ = 0.5 and λ = 0.5, so that every number below is exact."""
    options = {"max_steps": 5, "evaluation": None, "keep_agents": False, "vmapped": vmapped}
    return LoopSpec(action_count=2, gamma=0.5, decay=0.25, **options)


# Either action leads from state 0 to 1 for a reward of 1, and then to the terminal 2 for 8.
CHAIN = Tables(
    np.uint32([[1, 1], [2, 2], [2, 2]]),
    np.float32([[1, 1], [8, 8], [0, 0]]),
    np.array([[False, False], [True, True], [True, True]]),
)
VALUES = np.float32([[1, 0], [0, 4], [0, 0]])  # [states, actions]


class StepTest(parameterized.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    @parameterized.named_parameters(
        # δ = 1 + 0.5 × 4 − 2 = 1, of which the gain gets a quarter.
        ("goes_on", False, True, (-12, 4, 3.25, 0.0625)),
        # δ = 1 − 2 = −1.
        ("terminal", True, True, (-12, 4, 2.75, 0.0625)),
        ("waiting", False, False, (0, 0, 3, 0.25)),
    )
    def test_the_update(self, terminal, live, expected):
        update = self.variant(functools.partial(sarsa_update, spec_for(False)))(
            value=jnp.float32(2),
            reward=jnp.float32(1),
            terminal=jnp.bool_(terminal),
            next_value=jnp.float32(4),
            gain=jnp.float32(3),
            scale=jnp.float32(0.25),
            live=jnp.bool_(live),
        )
        np.testing.assert_array_equal(update, expected)

    @chex.variants(with_jit=True, without_jit=True)
    @parameterized.parameters(StateTraces, WeightTraces, VmappedStateTraces, VmappedWeightTraces)
    def test_an_episode_of_two_steps_gives_the_textbooks_values(self, kind):
        """With α = 0.5, and a tile for each state:

        δ = 1 + 0.5 × 4 − 1 = 2 takes Q(0, 0) from 1 to 2.
        δ = 8 − 4 = 4 takes Q(1, 1) from 4 to 6, and Q(0, 0), whose trace is 0.25, to 2.5.
        """
        spec, none = spec_for(kind.__name__.startswith("Vmapped")), jnp.uint32(0)
        if kind in (StateTraces, VmappedStateTraces):
            world, start = TabulatedWorld(CHAIN), VALUES.T
            traces = kind(spec, jnp.eye(3)[None] / 2, none)
        else:
            slots = jnp.arange(3, dtype=jnp.uint32).reshape(1, 3, 1, 1)
            world, start = TabulatedWorld(CHAIN, slots, none), VALUES
            traces = kind(spec, jnp.float32(0.5), jnp.uint32(1), (1, 1))

        @self.variant
        def episode(start):
            greedy = Behaviour(stream=none, epsilon=none)
            now = first_step(world, traces, greedy, traces.open(start))
            for _ in range(2):
                now = learn_step(spec, world, traces, greedy, now)
            memory, zero = fold(traces, now, False), jnp.float32(0)
            values = [traces.values(memory, world.features(jnp.uint32(s)), zero) for s in range(3)]
            return now.total, now.live, jnp.array(values)

        total, live, values = episode(jnp.asarray(start))
        assert (total, live) == (9, False)
        np.testing.assert_array_equal(values, [[2.5, 0], [0, 6], [0, 0]])
