"""Importing one of jaxcur's modules changes nothing in the process."""

import pytest

from tests.helpers import python

# A change counts against the module whose body is running, so other libraries' imports are free.
WATCHER = """
import atexit, gc, importlib, logging, os, pkgutil, signal, sys, threading, warnings

import gymnasium, jax, matplotlib
from absl import flags
from jax._src import xla_bridge


def watch(owner, name):
    usual = getattr(owner, name)

    def watched(*arguments, **named):
        frame = sys._getframe(1)
        while frame.f_code.co_name != "<module>" and frame.f_back:
            frame = frame.f_back
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("jaxcur", "guilty")):
            print("changed:", module, name)
        return usual(*arguments, **named)

    setattr(owner, name, watched)


for owner, names in [
    (atexit, ["register"]),
    (os, ["register_at_fork", "putenv", "unsetenv", "chdir"]),
    (signal, ["signal"]),
    (threading.Thread, ["start"]),
    (gc, ["set_threshold", "disable", "freeze"]),
    (warnings, ["filterwarnings", "simplefilter"]),
    (logging.Logger, ["addHandler", "setLevel"]),
    (flags.FlagValues, ["__setitem__"]),
    (jax.config, ["update"]),
    (xla_bridge, ["backends"]),
    (gymnasium, ["register"]),
    (matplotlib, ["use"]),
]:
    for name in names:
        watch(owner, name)

import guilty, jaxcur

for module in pkgutil.walk_packages(jaxcur.__path__, "jaxcur."):
    try:
        importlib.import_module(module.name)
    except ModuleNotFoundError as error:  # An optional package is not installed.
        assert not error.name.startswith("jaxcur"), error
"""


@pytest.mark.slow
def test_no_import_changes_the_process(tmp_path):
    # This module shows that the watcher sees a change.
    (tmp_path / "guilty.py").write_text("import atexit\natexit.register(int)\n")
    result = python("-c", WATCHER, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    changes = [line for line in result.stdout.splitlines() if line.startswith("changed:")]
    assert changes == ["changed: guilty register"]
