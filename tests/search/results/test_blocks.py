import numpy as np
import pytest
from jaxcur.search.store.blocks import pack_curve, unpack_curve

from jaxcur.learners.curves import Curve


@pytest.mark.parametrize("evaluations", [None, np.ones((2, 0)), np.array([[0.5], [np.nan]])])
def test_a_curve_comes_back_as_it_was_packed(evaluations):
    returns = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    curve = Curve(returns, np.arange(12).reshape(2, 6)[:, ::2], evaluations)
    unpacked = unpack_curve(pack_curve(curve))
    for found, expected in zip(unpacked[:3], curve[:3], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert unpacked.returns.flags.writeable
