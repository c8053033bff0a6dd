"""The members that a domain may have, and what holds without them."""

from typing import Any

import numpy as np

DEFAULT_MAX_STEPS = 50


def action_bounds(domain: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and the greatest action, where actions are continuous."""
    bounds = getattr(domain, "action_bounds", None)
    if bounds is None:
        return None
    low, high = (np.broadcast_to(x, len(domain.actions)).astype(np.float32) for x in bounds)
    return low, high


def time_limit(domain: Any, *, in_steps: bool) -> int:
    """The default of `max_steps`. Tasks in episodes on gymnax have the general one."""
    own = getattr(domain, "time_limit", None) if in_steps or _limits_episodes(domain) else None
    return own if isinstance(own, int) else DEFAULT_MAX_STEPS


def _limits_episodes(domain: Any) -> bool:
    return getattr(domain, "always_limited", False) is True


def return_range(domain: Any) -> tuple[float | None, float | None]:
    """The worst and the best return, for the defaults of the metrics."""
    return getattr(domain, "return_range", (None, None))


def solved_at(domain: Any) -> float | None:
    """The return at which the task counts as solved."""
    return getattr(domain, "solved_at", None)


def compiled_form(task: Any, *, evaluation: bool = False) -> Any:
    """A task's domain as it enters compiled code. Evaluation may be on other levels."""
    own = getattr(task.domain, "compiled_form", None)
    return own(evaluation=evaluation, max_steps=task.max_steps) if own else task.domain


def truncated(domain: Any, state: Any) -> Any:
    """Whether the domain itself has cut the episode off, in a state that is not terminal."""
    return domain.is_truncated(state) if hasattr(domain, "is_truncated") else np.False_


def is_hosted(domain: Any) -> bool:
    """Whether its functions call back into Python."""
    return getattr(domain, "hosted", False) is True
