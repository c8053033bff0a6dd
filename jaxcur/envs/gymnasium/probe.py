"""Plays an environment again on the same seeds, to learn what its results depend on."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Generator
from typing import Any
from unittest import mock

import numpy as np

from jaxcur.envs.gymnasium.shared_objects import noting_draws
from jaxcur.envs.gymnasium.spaces import Spaces, action_mask
from jaxcur.envs.observations import Interface, flat_observation
from jaxcur.teachers.scores import success_in

_STEPS, _LONGEST_EPISODE, _RESETS = 120, 40, 20
TIME_LIMIT, _LONGEST_SOUGHT = 1000, 10_000  # The first is for an environment that has none.
_LIMITS = ("max_episode_steps", "_max_episode_steps", "max_path_length", "horizon")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Probe:
    failure: str = ""  # The error that a reset or a step raised.
    ignores_seed: bool = False  # Two new environments differ.
    differs_as_made: bool = False  # Two new environments differ, although each repeats itself.
    is_disturbed: bool = False  # One gives other results if another instance is stepped in turn.
    global_generators: tuple[str, ...] = ()  # The libraries from whose own generator it draws.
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
    from jaxcur.envs.gymnasium.wrappers import layers, shapes_reward

    make_played, generators = functools.partial(with_both_rewards, make), set[str]()
    try:
        with contextlib.closing(make_played()) as used, noting_draws(generators):
            first, again = _play(used, spaces), _play(used, spaces)
            is_shaped = any(map(shapes_reward, layers(used)))  # Random play may earn nothing.
            limit = _own_limit(used)
            mask = None if spaces.action_bounds else action_mask(used, used.reset(seed=0)[0])
        # Most environments agree here, which shows both that they follow their seed and are apart.
        is_apart = seeded = not is_disturbed(make_played, make, spaces, _digest(first))
        differs_as_made = False
        if not is_apart:
            with contextlib.closing(make_played()) as new:
                anew = _play(new, spaces)
                seeded = _same(first, anew)
                if not seeded and _same(first, again):
                    differs_as_made = _same(anew, _play(new, spaces))
        in_wrapper = not _same(first[:, 1:], again[:, 1:]) and _wrappers_keep_state(make)
    except Exception as error:  # The environment is the user's code.
        return Probe(failure=repr(error))
    own = first[:, 1][~np.isnan(first[:, 1])]
    changes_reward = not np.allclose(first[:, 0], first[:, 1], equal_nan=True)
    in_reward = seeded and changes_reward and not _same(first[:, 0], again[:, 0])
    return Probe(
        ignores_seed=not seeded,
        differs_as_made=differs_as_made,
        is_disturbed=seeded and not is_apart,
        global_generators=tuple(sorted(generators)),
        keeps_state=seeded and not _same(first, again),
        reward_keeps_state=in_reward and _same(first[:, 1], again[:, 1]),
        only_reward_keeps_state=in_reward and _same(first[:, 1:], again[:, 1:]),
        wrapper_keeps_state=seeded and in_wrapper,
        changes_reward=changes_reward or is_shaped,
        constant_reward=float(own[0]) if len(set(own)) == 1 else None,
        digest=_digest(first),
        max_steps=limit,
        has_masks=mask is not None and len(mask) == (sum(spaces.choices) or len(spaces.actions)),
    )


def with_both_rewards(make: Callable[[], Any]) -> Any:
    """Returns a new environment that gives its own reward, and keeps that of its wrappers."""
    from jaxcur.envs.gymnasium.wrappers import OwnReward

    return OwnReward(make())


def is_disturbed(
    make: Callable[[], Any], make_other: Callable[[], Any], spaces: Spaces, alone: bytes
) -> bool:
    """Whether an environment differs from its `Probe.digest`, `alone`, beside another instance.

    `make` gives it `with_both_rewards`. The other is made, stepped and closed between its steps.
    """
    try:
        with (
            contextlib.closing(make()) as env,
            contextlib.closing(_turns(make_other)) as turns,
            # A space in a class attribute counts in the task's key with its generator's state.
            mock.patch.dict(vars(env.action_space)),
        ):
            return _digest(_play(env, spaces, between=lambda: next(turns, None))) != alone
    except Exception:  # A simulator may allow one instance, or be closed with the other.
        return True


def _turns(make: Callable[[], Any]) -> Generator[None, None, None]:
    """Plays a new environment on other seeds and actions than `_play`, and yields at each step."""
    # A failure of its own steps says nothing about the environment that is being watched.
    with contextlib.closing(make()) as env, contextlib.suppress(Exception):
        space, is_over = copy.deepcopy(env.action_space), True  # Instances may share their space.
        space.seed(1)
        for turn in range(_STEPS // 2):
            if is_over:
                seen, _ = env.reset(seed=_STEPS + turn)
            seen, _, terminal, truncated, _ = env.step(random_action(env, seen, space))
            is_over = terminal or truncated
            yield


def trace(make: Callable[[], Any], interface: Interface, max_steps: int) -> bytes:
    """Returns a digest of seeded random play, by which two processes can be compared.

    The play lasts until an episode could have ended, since a reward often comes only then.
    """
    rows, is_over = [], True
    with contextlib.closing(make()) as env:
        space = copy.deepcopy(env.action_space)
        space.seed(0)
        for step in range(min(max(_STEPS, max_steps), TIME_LIMIT)):
            if is_over:
                seen, _ = env.reset(seed=step)
            seen, reward, terminal, truncated, info = env.step(random_action(env, seen, space))
            outcome = [float(reward), bool(terminal), bool(truncated), success_in(info)]
            rows.append(np.append(outcome, flat_observation(seen, interface)))
            is_over = terminal or truncated
    return _digest(np.array(rows))


def _digest(rows: np.ndarray) -> bytes:
    return hashlib.blake2b(rows.tobytes(), digest_size=16).digest()


def _play(env: Any, spaces: Spaces, between: Callable[[], object] = bool) -> np.ndarray:
    """Returns rows of both rewards, whether the episode is over, and the observation."""
    rows, time = list[np.ndarray](), 0
    env.action_space.seed(0)
    while len(rows) < _STEPS:
        if not time:
            seen, _ = env.reset(seed=len(rows))
            rows.append(np.append([np.nan, np.nan, 0], flat_observation(seen, spaces.interface)))
        between()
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
