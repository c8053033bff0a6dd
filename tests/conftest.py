import gc
import os
import sys
from pathlib import Path
from unittest import mock

import hypothesis
import jax
import pytest

from jaxcur.cli import main
from tests.helpers import ROOT, SMALL

# Both cores are busy, so compiling in parallel only adds work.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")

gc.set_threshold(100_000)  # As in the command.

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _jax_settings(tmp_path_factory):
    """The commands under test write nothing to the user's own folders."""
    own = tmp_path_factory.getbasetemp()
    # The processes of pytest-xdist share it.
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled"))
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", cache)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
        patch.setenv("XDG_STATE_HOME", str(own / "state"))
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        yield


@pytest.fixture(autouse=True)
def _forget_user_modules(tmp_path_factory):
    """Undoes a test's imports of the modules that it wrote, and of examples by their bare names.

    Python keeps one module for each name, and two tests may mean different files by `maze`.
    Commands add folders to `sys.path`, so that is put back too.
    """
    path, modules = list(sys.path), set(sys.modules)
    yield
    sys.path[:] = path
    for name in set(sys.modules) - modules:
        # Asking a lazy module for an attribute can import more, so this reads its dictionary.
        attributes = getattr(sys.modules[name], "__dict__", {})
        file = Path(attributes.get("__file__") or "")
        is_written = file.is_relative_to(tmp_path_factory.getbasetemp())
        is_bare_example = file.is_relative_to(ROOT / "examples") and "." not in name
        if is_written or is_bare_example:
            del sys.modules[name]


@pytest.fixture
def small_file(tmp_path):
    path = tmp_path / "small.toml"
    path.write_text(SMALL)
    return path


@pytest.fixture
def command(capsys):
    """Runs `jaxcur ...` in this process, and returns its status, output and errors."""

    def run(*arguments):
        status = main.run(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("jaxcur.training.train.write_report", lambda *_: None)
    monkeypatch.setattr("jaxcur.training.train.SpareProcesses", mock.Mock())
