"""A task in words, for a figure in which it cannot be drawn."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.arguments import named_parameters
from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.protocol import Domain
from jaxcur.envs.task import Task

_MOST_ITEMS, _LONGEST_ITEM, _WIDTH = 4, 32, 38


def task_summary(task: Task) -> str:
    """Returns a few short lines: the domain's class and settings, its actions and its variables."""
    domain = task.domain
    name = getattr(domain, "__name__", None) or type(domain).__name__
    lines = [_plain(domain) or str(name)]
    settings = {key: _plain(value) for key, value in _settings(domain).items()}
    if shown := [f"{key}={text}" for key, text in settings.items() if text]:
        lines.append(_some(shown))
    if isinstance(domain, Domain):
        lines.append(f"Actions: {_some(list(map(str, domain.actions)))}")
        lines.append(f"Observes: {_some([variable.name for variable in domain.variables])}")
        lines.append(f"Up to {task.max_steps:,} steps an episode")
    return "\n".join(textwrap.fill(line, _WIDTH, max_lines=3, placeholder=" …") for line in lines)


def _settings(domain: Any) -> Mapping[str, Any]:
    """Returns the arguments from which a domain was made, as far as it has kept them."""
    if isinstance(domain, Mapping):
        return domain
    try:
        if isinstance(domain, BuiltInDomain):
            return domain.own_keys()
        if dataclasses.is_dataclass(domain):
            names = [field.name for field in dataclasses.fields(domain)]
        else:
            names = list(named_parameters(type(domain)))
        return {name: getattr(domain, name, None) for name in names}
    except Exception:  # A learner of the user's own may take any object as its domain.
        return {}


def _plain(value: Any) -> str:
    """Returns a number or a text as it reads, and "" for any other object."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        is_number = value.shape == () and jax.dtypes.issubdtype(value.dtype, np.number)
        value = value.item() if is_number else None
    if isinstance(value, float):
        return f"{value:g}"
    return str(value) if isinstance(value, int | str) else ""


def _some(items: Sequence[str]) -> str:
    short = [x if len(x) <= _LONGEST_ITEM else x[: _LONGEST_ITEM - 1] + "…" for x in items]
    more = len(items) - _MOST_ITEMS
    return ", ".join(short[:_MOST_ITEMS]) + (f" and {more:,} more" if more > 0 else "")
