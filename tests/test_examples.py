import re

import pytest

from tests.helpers import ROOT, python

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_finds_a_curriculum_that_helps(path):
    assert len(path.read_text().splitlines()) < 100
    result = python(path, "--trials=5", *["--episodes=30"] * ("cartpole" in path.name))
    scores = re.findall(r"Fresh trials: (\S+), and (\S+) without", result.stdout)
    assert scores, result.stderr
    assert all(float(value) > float(baseline) for value, baseline in scores)
