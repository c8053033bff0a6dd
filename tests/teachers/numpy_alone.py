"""Uses each kind of axis, and fails if that has imported more than the manual's short list."""

import copy
import sys
import tempfile
from pathlib import Path

before = set(sys.modules)

import numpy as np  # noqa: E402

import jaxcur  # noqa: E402

kinds = jaxcur.Choice({"near": {"level": range(4)}, "far": {"wind": jaxcur.Range(0.0, 1.0)}})
axes = {"kind": kinds, "mass": jaxcur.Spread(1, 2), "row": jaxcur.Items(500, np.arange(500))}
for method in ("auto", "adr", "promote", "none"):
    teacher = jaxcur.Teacher(axes, method)
    for _ in range(5):
        tasks = teacher.propose_arrays(300)
        teacher.update(tasks, np.tile(tasks["kind"] == "near", (4, 1)).T)
    with tempfile.TemporaryDirectory() as folder:
        teacher.save(path := Path(folder, "teacher.npz"))
        loaded = jaxcur.Teacher.load(path)
    assert loaded.status().worst["kind"] == "far"
    assert loaded.propose(9) == copy.deepcopy(teacher).propose(9)

teacher = jaxcur.Teacher({"wind": jaxcur.Range(0.0, 1.0), "mass": jaxcur.Spread(1, 2)})
for _ in range(5):
    tasks = teacher.propose_arrays(300)
    teacher.update(tasks, tasks["wind"] < tasks["mass"] - 1)
assert np.corrcoef(tasks["wind"], tasks["mass"])[0, 1] > 0.2  # It follows the diagonal.

new = {name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
packages = {name for name in new if not name.startswith(("_", "cython"))}
assert packages == {"jaxcur", "lazy_loader", "numpy", "psutil"}, packages
