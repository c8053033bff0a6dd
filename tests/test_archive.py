"""The zip of arrays in which policies, checkpoints and tables are stored."""

import io
import zipfile

import numpy as np

from jaxcur.storage.archive import Archive, read_archive


def test_a_large_array_is_compressed_only_if_that_makes_it_much_smaller():
    dense = np.random.default_rng(0).standard_normal(200_000, np.float32)
    arrays = {"dense": dense, "sparse": np.where(np.arange(len(dense)) < 20_000, dense, 0)}
    data = Archive({"format": 1}, arrays).to_bytes()
    with zipfile.ZipFile(io.BytesIO(data)) as file:
        assert file.getinfo("dense.npy").compress_type == zipfile.ZIP_STORED
        assert file.getinfo("sparse.npy").compress_size < dense.nbytes / 9
    np.testing.assert_equal(read_archive(data, "test", [None], 1).arrays, arrays)
