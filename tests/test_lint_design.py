"""The linter of the design finds what it is meant to find."""

import pytest

from scripts.lint_design import back_doors, docstring_faults


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("vars(x).update(a=1)", "writes through vars()"),
        ("x.__dict__['a'] = 1", "writes through vars()"),
        ("state = vars(x); state['a'] = 1", "writes through vars()"),
        ("y = object.__new__(X)", "makes an object without its constructor"),
        ("object.__setattr__(x, 'a', 1)", "changes a frozen object"),
        ("from unittest import mock", "imports unittest"),
        ("import unittest.mock", "imports unittest"),
        ("inspect.stack()", "reads the stack"),
        ("sys._getframe(1)", "reads the stack"),
    ],
)
def test_a_back_door_is_found(code, fault):
    assert list(back_doors(f"def f():\n    {code}")) == [(2, fault)]


def test_reading_and_constructing_are_allowed():
    source = "def __post_init__(self):\n    object.__setattr__(self, 'a', vars(self)['b'])"
    assert list(back_doors(source)) == []


def test_a_docstring_has_to_cover_the_arguments_the_result_and_the_errors():
    source = "def f(self, low, high, *rest) -> int:\n    raise ValueError"
    assert list(docstring_faults(source, "Adds.\n\nArgs:\n  low, high: The bounds.")) == [
        "does not describe its argument rest",
        "does not say what it returns",
        "does not say what it raises",
    ]
    whole = (
        "Returns a sum.\n\nArgs:\n  low: A.\n  high: B.\n  *rest: C.\n\nRaises:\n  ValueError: D."
    )
    assert list(docstring_faults(source, whole)) == []
