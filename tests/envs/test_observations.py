"""Observations as a domain's variables, one at a time and in batches."""

import numpy as np
import pytest

import jaxcur
from jaxcur.envs.observations import flat_observation, flat_observations, split_batch

INTERFACE = {
    "paths": [["side"], ["arm", "angles"], ["arm", "grip", 1]],
    "offsets": [-1, 0, 0, 0, 0, 0],
    "size": 6,
    "rank": 0,
}
ROWS = [
    {"side": -1, "mission": "go", "arm": {"angles": np.uint8([[1, 2], [3, 4]]), "grip": (9, True)}},
    {"side": 1, "mission": "stop", "arm": {"angles": [[5, 6], [7, 8.5]], "grip": (9, False)}},
]
BATCH = {
    "side": np.array([-1, 1]),
    "mission": ("go", "stop"),
    "arm": {
        "angles": np.array([[[1, 2], [3, 4]], [[5, 6], [7, 8.5]]]),
        "grip": (np.array([9, 9]), np.array([True, False])),
    },
}
VARIABLES = np.float32([[0, 1, 2, 3, 4, 1], [2, 5, 6, 7, 8.5, 0]])


def test_rows_and_a_vector_environments_batch_give_the_same_variables():
    batch = split_batch(BATCH, INTERFACE)
    for given in (ROWS, batch, list(batch)):
        flat = flat_observations(given, [INTERFACE] * 2)
        np.testing.assert_array_equal(flat, VARIABLES, strict=True)
    np.testing.assert_array_equal(flat_observation(ROWS[1], INTERFACE), VARIABLES[1], strict=True)


def test_each_row_is_read_by_its_own_tasks_interface():
    reordered = INTERFACE | {"paths": INTERFACE["paths"][::-1], "offsets": [0, 0, 0, 0, 0, -1]}
    flat = flat_observations(ROWS, [INTERFACE, reordered])
    assert flat.tolist() == [[0, 1, 2, 3, 4, 1], [0, 5, 6, 7, 8.5, 2]]


def test_a_batch_of_another_shape_is_refused():
    batch = split_batch(BATCH | {"arm": BATCH["arm"] | {"angles": np.ones((2, 3))}}, INTERFACE)
    with pytest.raises(jaxcur.InputError, match="expected one observation"):
        flat_observations(batch, [INTERFACE] * 2)
