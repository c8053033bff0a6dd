import jax
import numpy as np
import pytest

from jaxcur.learners.sarsa.worlds import StateIndex


@pytest.mark.parametrize("count", [1, 17, 2**15])
@pytest.mark.parametrize("repeats", [1, 4])
def test_every_code_is_found(count, repeats):
    codes = (
        np.stack(np.unravel_index(np.arange(count), (32, 32, 32)), axis=1).astype(np.int32) << 27
    )
    stacked = jax.tree.map(lambda x: np.concatenate([x] * repeats)[None], StateIndex.of(codes))
    find = jax.jit(jax.vmap(StateIndex.find, (None, None, 0)))
    np.testing.assert_equal(np.asarray(find(stacked, np.uint32(0), codes)), np.arange(count))
