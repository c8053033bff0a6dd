"""Plays an environment twice on the same seeds, to learn what its results depend on."""

import contextlib
import copy
import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcur.envs.gymnasium.spaces import Spaces, action_mask
from jaxcur.envs.observations import flat_observation

_STEPS, _LONGEST_EPISODE, _RESETS = 120, 40, 20
TIME_LIMIT, _LONGEST_SOUGHT = 1000, 10_000  # The first is for an environment that has none.
_LIMITS = ("max_episode_steps", "_max_episode_steps", "max_path_length", "horizon")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Probe:
    failure: str = ""  # The error that a reset or a step raised.
    ignores_seed: bool = False  # Two new environments differ.
    keeps_state: bool = False  # One environment differs from itself, after other episodes.
    reward_keeps_state: bool = False  # That comes from what a wrapper does to the reward.
    only_reward_keeps_state: bool = False
    wrapper_keeps_state: bool = (
        False  # More than the reward differs, and that comes from a wrapper.
    )
    changes_reward: bool = False  # A wrapper gives another reward than the environment.
    constant_reward: float | None = None  # The environment's own, if every step gave the same.
    digest: bytes = b""  # Of all that happened.
    max_steps: int = 0  # The greatest that the environment has set as its attribute.
    has_masks: bool = False


def probe(make: Callable[[], Any], spaces: Spaces) -> Probe:
    from jaxcur.envs.gymnasium.wrappers import OwnReward, layers, shapes_reward

    try:
        with contextlib.closing(OwnReward(make())) as used:
            first, again = _play(used, spaces), _play(used, spaces)
            is_shaped = any(map(shapes_reward, layers(used)))  # Random play may earn nothing.
        with contextlib.closing(OwnReward(make())) as new:
            anew, limit = _play(new, spaces), _own_limit(new)
            mask = None if spaces.action_bounds else action_mask(new, new.reset(seed=0)[0])
        in_wrapper = not _same(first[:, 1:], again[:, 1:]) and _wrappers_keep_state(make)
    except Exception as error:  # The environment is the user's code.
        return Probe(failure=repr(error))
    seeded, own = _same(first, anew), first[:, 1][~np.isnan(first[:, 1])]
    changes_reward = not np.allclose(first[:, 0], first[:, 1], equal_nan=True)
    in_reward = seeded and changes_reward and not _same(first[:, 0], again[:, 0])
    return Probe(
        ignores_seed=not seeded,
        keeps_state=seeded and not _same(first, again),
        reward_keeps_state=in_reward and _same(first[:, 1], again[:, 1]),
        only_reward_keeps_state=in_reward and _same(first[:, 1:], again[:, 1:]),
        wrapper_keeps_state=seeded and in_wrapper,
        changes_reward=changes_reward or is_shaped,
        constant_reward=float(own[0]) if len(set(own)) == 1 else None,
        digest=hashlib.blake2b(first.tobytes(), digest_size=16).digest(),
        max_steps=limit,
        has_masks=mask is not None and len(mask) == (sum(spaces.choices) or len(spaces.actions)),
    )


def _play(env: Any, spaces: Spaces) -> np.ndarray:
    """Returns rows of both rewards, whether the episode is over, and the observation."""
    rows, time = list[np.ndarray](), 0
    env.action_space.seed(0)
    while len(rows) < _STEPS:
        if not time:
            seen, _ = env.reset(seed=len(rows))
            rows.append(np.append([np.nan, np.nan, 0], flat_observation(seen, spaces.interface)))
        seen, reward, terminal, truncated, _ = env.step(random_action(env, seen))
        over = terminal or truncated
        flat = flat_observation(seen, spaces.interface)
        rows.append(np.append([env.wrapped_reward, reward, over], flat))
        time = 0 if over else (time + 1) % _LONGEST_EPISODE
    return np.array(rows[:_STEPS])


def _own_limit(env: Any) -> int:
    """BabyAI sets `max_steps` at each reset, by the mission."""
    limits = []
    for seed in range(_RESETS if isinstance(getattr(env.unwrapped, "max_steps", None), int) else 0):
        env.reset(seed=seed)
        limits.append(env.unwrapped.max_steps)
    return max(limits, default=0)


def own_length(make: Callable[[], Any]) -> int:
    """Returns a time limit that does not cut short an environment that ends its own episodes."""
    longest = TIME_LIMIT
    # A step that fails is for `probe` to report.
    with contextlib.suppress(Exception), contextlib.closing(make()) as env:
        declared = (getattr(env.unwrapped, name, None) for name in _LIMITS)
        longest = max([longest, *(each for each in declared if type(each) is int)])
        env.action_space.seed(0)
        seen = env.reset(seed=0)[0]
        for length in range(1, _LONGEST_SOUGHT + 1):
            seen, _, *over, _ = env.step(random_action(env, seen))
            if any(over):
                return max(longest, length)
    return longest


def _wrappers_keep_state(make: Callable[[], Any]) -> bool:
    """Takes an environment that keeps state, and looks for that in the unwrapped one."""
    from gymnasium.utils.env_checker import data_equivalence

    def play(env: Any) -> list[Any]:
        """Has as many episodes as `_play`: in Box2D, only some differ."""
        env.action_space.seed(0)
        steps, time = list[Any](), 0
        while len(steps) < _STEPS:
            if not time:
                steps.append(copy.deepcopy(env.reset(seed=len(steps))[:1]))
            steps.append(copy.deepcopy(env.step(random_action(env, steps[-1][0]))[:4]))
            time = 0 if any(steps[-1][2:]) else (time + 1) % _LONGEST_EPISODE
        return steps

    with contextlib.closing(make()) as env:
        inner = env.unwrapped
        return inner is not env and data_equivalence(play(inner), play(inner), exact=True)


def random_action(env: Any, seen: Any, space: Any = None) -> Any:
    space = env.action_space if space is None else space
    if hasattr(space, "low") or (allowed := action_mask(env, seen)) is None:
        return space.sample()
    mask = allowed.astype(np.int8)
    if hasattr(space, "nvec") and len(mask) == space.nvec.sum():
        return space.sample(tuple(np.split(mask, np.cumsum(space.nvec)[:-1])))
    return space.sample(mask if not space.shape and len(mask) == space.n else None)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=True)
