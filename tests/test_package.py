"""The public names, as a user's program and type checker see them."""

import ast
import collections
import graphlib
import pkgutil
from pathlib import Path

import pytest

import jaxcur
from tests.helpers import ROOT

RELEASED = """BlockDude Curve Domain Evaluator Experiment GridWorld Gymnax InputError JaxLearner
Learner MountainCar Problem PythonLearner Result Sarsa Table Task TrainingError Variable
check_domain compare depth_search exhaust find_curriculum greedy_search load_experiment load_table
parallel_search reproduce AskTell Gymnasium MiniGrid PPO ResultWarning check_learner
compare_curricula load_policy"""
RELEASED_PATHS = """adr.Adr alp_gmm.AlpGmm auto.Auto bandit.BetaBandit currot.Currot
doraemon.Doraemon learnability.Learnability plr.Plr progress.LearningProgress promote.Promote"""


def test_every_released_name_is_still_exported():
    assert set(RELEASED.split()) <= set(jaxcur.__all__)
    assert [name for name in jaxcur.__all__ if getattr(jaxcur, name).__name__ != name] == []


@pytest.mark.parametrize("path", RELEASED_PATHS.split())
def test_a_teaching_method_is_where_the_manual_has_said(path):
    assert issubclass(pkgutil.resolve_name(f"jaxcur.teachers.{path}"), jaxcur.TeachingMethod)


def modules():
    for path in sorted(Path(jaxcur.__file__).parent.rglob("*.py")):
        parts = path.relative_to(Path(jaxcur.__file__).parent.parent).with_suffix("").parts
        yield ".".join(parts), list(ast.walk(ast.parse(path.read_text())))


def test_no_files_import_each_other_even_for_types():
    imports = {
        name: {
            target
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            for target in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        }
        for name, nodes in modules()
    }
    graphlib.TopologicalSorter(imports).prepare()
    assert "jaxcur.search.planning" in imports["jaxcur.search.execution.evaluator"]


def test_no_two_classes_share_a_name():
    names = [n.name for _, nodes in modules() for n in nodes if isinstance(n, ast.ClassDef)]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_no_module_imports_anothers_private_name():
    for module, nodes in modules():
        names = [a.name for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names]
        assert [name for name in names if name.startswith("_")] == [], module


def test_the_architecture_page_lists_every_package():
    page = (ROOT / "docs" / "reference" / "architecture.md").read_text()
    packages = [path.parent.name for path in (ROOT / "jaxcur").glob("*/__init__.py")]
    assert [name for name in packages if f"| `{name}` |" not in page] == []
