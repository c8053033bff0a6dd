"""Plays an environment again on the same seeds, to learn what its results depend on."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.gymnasium.shared_objects import noting_draws
from jaxcur.envs.gymnasium.spaces import Spaces, action_mask
from jaxcur.envs.observations import Interface, flat_observation
from jaxcur.teachers.scores import success_in

TIME_LIMIT = 1000  # For an environment that has no limit of its own.
_STEPS = 120
_LONGEST_EPISODE = 40
_RESETS = 20
_LONGEST_SOUGHT = 10_000  # The most steps to wait for an episode to end by itself.
_LIMITS = ("max_episode_steps", "_max_episode_steps", "max_path_length", "horizon")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Probe:
    """What repeated random play has shown about an environment.

    Attributes:
      failure: The error that a reset or a step raised, or "".
      ignores_seed: Two new instances differ on the same seeds.
      differs_as_made: Two new instances differ, although each repeats itself.
      is_disturbed: An instance gives other results if a second instance is stepped in turn.
      global_generators: The libraries from whose global generator the environment draws.
      keeps_state: An instance gives other results after it has played other episodes.
      reward_keeps_state: What a wrapper does to the reward depends on earlier episodes.
      only_reward_keeps_state: Nothing but that reward depends on earlier episodes.
      wrapper_keeps_state: A wrapper makes more than the reward depend on earlier episodes.
      changes_reward: A wrapper gives another reward than the unwrapped environment does.
      constant_reward: The unwrapped environment's reward, if every step gave the same.
      digest: A digest of all rewards, endings and observations in the play.
      max_steps: The greatest value that the environment has set as its `max_steps`, or 0.
      has_masks: The environment says which actions are allowed.
    """

    failure: str = ""
    ignores_seed: bool = False
    differs_as_made: bool = False
    is_disturbed: bool = False
    global_generators: tuple[str, ...] = ()
    keeps_state: bool = False
    reward_keeps_state: bool = False
    only_reward_keeps_state: bool = False
    wrapper_keeps_state: bool = False
    changes_reward: bool = False
    constant_reward: float | None = None
    digest: bytes = b""
    max_steps: int = 0
    has_masks: bool = False

    def warnings(self) -> Iterator[str]:
        """Yields a warning for each finding that makes results hard to trust."""
        if self.ignores_seed:
            yield (
                "two environments differ on the same seed, so results cannot be repeated; take all "
                "randomness from `self.np_random`, after `super().reset(seed=seed)`"
            )
        if self.reward_keeps_state:
            yield (
                "a wrapper's reward depends on earlier episodes, as NormalizeReward's does, so "
                "scores are in the environment's own reward; remove it, and under [agent] set "
                "reward_scale for ppo or normalize for sb3"
            )
        if self.keeps_state and not self.only_reward_keeps_state:
            yield (
                "an episode depends on earlier ones, which evaluation does not have; keep that "
                "state out of the environment"
            )


class _Moment(NamedTuple):
    """What a reset or a step has returned. A reset has no reward."""

    observation: Any
    reward: Any
    terminal: bool
    truncated: bool
    info: dict[str, Any]
    is_reset: bool = False


def _random_play(
    env: Any,
    seed_after: Callable[[int, int], int],
    *,
    space: Any = None,
    longest_episode: int | None = None,
    before_step: Callable[[], object] | None = None,
) -> Iterator[_Moment]:
    """Plays random episodes without end, and yields each reset and each step.

    Args:
      env: The environment.
      seed_after: From the numbers of steps and of episodes so far to the next episode's seed.
      space: The seeded space from which actions are drawn. By default, the environment's own.
      longest_episode: The number of steps after which an episode is abandoned.
      before_step: Called before each step.
    """
    steps = 0
    for episode in itertools.count():
        observation, info = env.reset(seed=seed_after(steps, episode))
        yield _Moment(observation, None, False, False, info, is_reset=True)
        for length in itertools.count(1):
            if before_step:
                before_step()
            action = random_action(env, observation, space)
            observation, reward, terminal, truncated, info = env.step(action)
            steps += 1
            yield _Moment(observation, reward, terminal, truncated, info)
            if terminal or truncated or length == longest_episode:
                break


def _first_steps(play: Iterator[_Moment], count: int) -> Iterator[_Moment]:
    """Returns the first `count` steps of a play, without its resets."""
    return itertools.islice((moment for moment in play if not moment.is_reset), count)


def _short_episodes(env: Any, before_step: Callable[[], object] | None = None) -> Iterator[_Moment]:
    """Yields the resets and steps of the play that a probe repeats. It ends with a step."""
    env.action_space.seed(0)
    play = _random_play(
        env,
        lambda steps, episodes: steps + episodes,
        longest_episode=_LONGEST_EPISODE,
        before_step=before_step,
    )
    for count, moment in enumerate(play, 1):
        yield moment
        if count >= _STEPS and not moment.is_reset:
            return


def probe(make: Callable[[], Any], spaces: Spaces) -> Probe:
    """Plays new environments from `make` on the same seeds, and compares what they give."""
    from jaxcur.envs.gymnasium.wrappers import layers, shapes_reward

    make_played = functools.partial(with_both_rewards, make)
    generators = set[str]()
    try:
        with contextlib.closing(make_played()) as env, noting_draws(generators):
            first = _play(env, spaces)
            again = _play(env, spaces)
            is_shaped = any(map(shapes_reward, layers(env)))  # Random play may earn nothing.
            limit = _own_limit(env)
            mask = None if spaces.action_bounds else action_mask(env, env.reset(seed=0)[0])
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
    # Column 0 has the wrappers' reward, and column 1 has the unwrapped environment's.
    own_rewards = first[:, 1][~np.isnan(first[:, 1])]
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
        constant_reward=float(own_rewards[0]) if len(set(own_rewards)) == 1 else None,
        digest=_digest(first),
        max_steps=limit,
        has_masks=mask is not None and len(mask) == (sum(spaces.choices) or len(spaces.actions)),
    )


def with_both_rewards(make: Callable[[], Any]) -> Any:
    """Returns a new environment that pays its unwrapped reward, and records the wrapped reward."""
    from jaxcur.envs.gymnasium.wrappers import OwnReward

    return OwnReward(make())


def is_disturbed(
    make: Callable[[], Any], make_other: Callable[[], Any], spaces: Spaces, alone: bytes
) -> bool:
    """Returns whether an environment gives other results beside a second instance.

    Args:
      make: Makes the environment that is watched, by `with_both_rewards`.
      make_other: Makes the instance that is made, stepped and closed between the watched steps.
      spaces: The watched environment's spaces.
      alone: The watched environment's `Probe.digest`.
    """
    try:
        with (
            contextlib.closing(make()) as env,
            contextlib.closing(_turns(make_other)) as turns,
            _generator_kept(env.action_space),
        ):
            return _digest(_play(env, spaces, before_step=lambda: next(turns, None))) != alone
    except Exception:  # A simulator may allow one instance, or be closed with the other.
        return True


@contextlib.contextmanager
def _generator_kept(space: Any) -> Iterator[None]:
    """Gives a space its generator back afterwards, since `seed` replaces the generator.

    A space in a class attribute counts in the task's key, with the state of its generator.
    """
    generator = getattr(space, "_np_random", None)
    try:
        yield
    finally:
        space._np_random = generator  # noqa: SLF001


def _seeded_copy(space: Any, seed: int) -> Any:
    """Returns a seeded copy of an action space, which instances may share."""
    copied = copy.deepcopy(space)
    copied.seed(seed)
    return copied


def _turns(make: Callable[[], Any]) -> Generator[_Moment, None, None]:
    """Plays a new environment on other seeds and actions than `_play`, and yields each step."""
    # A failure of these steps says nothing about the environment that is being watched.
    with contextlib.closing(make()) as env, contextlib.suppress(Exception):
        space = _seeded_copy(env.action_space, 1)
        play = _random_play(env, lambda steps, _: _STEPS + steps, space=space)
        yield from _first_steps(play, _STEPS // 2)


def trace(make: Callable[[], Any], interface: Interface, max_steps: int) -> bytes:
    """Returns a digest of seeded random play, by which two processes can be compared.

    The play lasts until an episode could have ended, since a reward often comes only then.
    """
    rows = []
    with contextlib.closing(make()) as env:
        play = _random_play(env, lambda steps, _: steps, space=_seeded_copy(env.action_space, 0))
        for step in _first_steps(play, min(max(_STEPS, max_steps), TIME_LIMIT)):
            ending = [bool(step.terminal), bool(step.truncated), success_in(step.info)]
            variables = flat_observation(step.observation, interface)
            rows.append(np.append([float(step.reward), *ending], variables))
    return _digest(np.array(rows))


def _digest(rows: np.ndarray) -> bytes:
    return hashlib.blake2b(rows.tobytes(), digest_size=16).digest()


def _play(env: Any, spaces: Spaces, before_step: Callable[[], object] | None = None) -> np.ndarray:
    """Returns rows of the wrapped reward, the unwrapped one, the episode's end, and variables."""
    rows = []
    for moment in _short_episodes(env, before_step):
        if moment.is_reset:
            outcome = [np.nan, np.nan, 0]
        else:
            outcome = [env.wrapped_reward, moment.reward, moment.terminal or moment.truncated]
        rows.append(np.append(outcome, flat_observation(moment.observation, spaces.interface)))
    return np.array(rows[:_STEPS])


def _own_limit(env: Any) -> int:
    """Returns the greatest `max_steps` in some episodes, or 0. BabyAI sets that at each reset."""
    if not isinstance(getattr(env.unwrapped, "max_steps", None), int):
        return 0
    limits = []
    for seed in range(_RESETS):
        env.reset(seed=seed)
        limits.append(env.unwrapped.max_steps)
    return max(limits)


def own_length(make: Callable[[], Any]) -> int:
    """Returns a time limit that does not cut short an environment that ends its own episodes."""
    longest = TIME_LIMIT
    # A step that fails is for `probe` to report.
    with contextlib.suppress(Exception), contextlib.closing(make()) as env:
        declared = (getattr(env.unwrapped, name, None) for name in _LIMITS)
        longest = max([longest, *(limit for limit in declared if type(limit) is int)])
        env.action_space.seed(0)
        play = _random_play(env, lambda steps, episodes: 0)
        for length, step in enumerate(_first_steps(play, _LONGEST_SOUGHT), 1):
            if step.terminal or step.truncated:
                return max(longest, length)
    return longest


def _wrappers_keep_state(make: Callable[[], Any]) -> bool:
    """Returns whether an environment that keeps state repeats itself without its wrappers."""
    from gymnasium.utils.env_checker import data_equivalence

    def play(env: Any) -> list[Any]:
        # This needs as many episodes as `_play` has, since in Box2D only some of them differ.
        return [copy.deepcopy(moment[:4]) for moment in _short_episodes(env)]

    with contextlib.closing(make()) as env:
        inner = env.unwrapped
        return inner is not env and data_equivalence(play(inner), play(inner), exact=True)


def random_action(env: Any, observation: Any, space: Any = None) -> Any:
    """Draws an action that is allowed now from `space`, which by default is the environment's."""
    space = env.action_space if space is None else space
    if hasattr(space, "low") or (allowed := action_mask(env, observation)) is None:
        return space.sample()
    mask = allowed.astype(np.int8)
    if hasattr(space, "nvec") and len(mask) == space.nvec.sum():
        return space.sample(tuple(np.split(mask, np.cumsum(space.nvec)[:-1])))
    return space.sample(mask if not space.shape and len(mask) == space.n else None)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=True)
