import jax
import pytest


@pytest.fixture(autouse=True)
def _rank_promotion():
    with jax.numpy_rank_promotion("allow"):  # The suites rely on it.
        yield
