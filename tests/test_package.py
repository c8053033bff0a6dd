"""The public names, as a user's program and type checker see them."""

import ast
from pathlib import Path

import jaxcur
from tests.helpers import ROOT

RELEASED = """BlockDude Curve Domain Evaluator Experiment GridWorld Gymnax InputError JaxLearner
Learner MountainCar Problem PythonLearner Result Sarsa Table Task TrainingError Variable
check_domain compare depth_search exhaust find_curriculum greedy_search load_experiment load_table
parallel_search reproduce"""


def test_every_released_name_is_still_exported():
    assert set(RELEASED.split()) <= set(jaxcur.__all__)
    assert [name for name in jaxcur.__all__ if getattr(jaxcur, name).__name__ != name] == []


def test_no_module_imports_anothers_private_name():
    for path in Path(jaxcur.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        names = [a.name for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names]
        assert [name for name in names if name.startswith("_")] == [], path


def test_the_architecture_page_lists_every_package():
    page = (ROOT / "docs" / "architecture.md").read_text()
    packages = [path.parent.name for path in (ROOT / "jaxcur").glob("*/__init__.py")]
    assert [name for name in packages if f"| `{name}` |" not in page] == []
