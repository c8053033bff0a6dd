"""Lets a teacher choose the prompts of TRL's `GRPOTrainer`.

TRL's public hooks do not serve for that. Its data loader reads ahead of the rewards, and reads
again on resuming, and no callback sees a reward. So two of the trainer's methods are wrapped.

`RewardScales` turns the rewards of groups of rollouts, on any scale, into scores. A *source* is a
set of reward functions that apply together. Each source has scales of its own.
"""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcur.errors import InputError, import_extra, warn
from jaxcur.storage.archive import Arrays
from jaxcur.storage.teacher import read_reward_scales, read_teacher, write_reward_scales
from jaxcur.tasks.axes import Items
from jaxcur.tasks.values import is_number, plain
from jaxcur.teachers.scores import rates_with_the_same_spread
from jaxcur.teachers.teacher import Teacher, TeacherProxy
from jaxcur.teachers.teaching import Teaching

Example = Callable[[dict[str, Any], int], Mapping[str, Any]]  # From a task and a seed, to a row.
FILE, SCALES_FILE = "teacher.npz", "reward_scales.npz"  # In each of the trainer's checkpoints.
_GENERATE = "_generate_and_score_completions"  # The trainer's private methods that are wrapped.
_REWARD = "_calculate_rewards"


def teach_grpo(
    trainer: Any,
    teacher: Teacher,
    example: Example | None = None,
    *,
    reward_range: tuple[float, float] | None = None,
) -> None:
    """Lets a teacher pick each training prompt of a GRPO trainer, and learn from the rewards.

    Call it once, before `trainer.train()`. The teacher is saved in each of the trainer's
    checkpoints, and restored when training resumes. Evaluation is left alone.

    Args:
      trainer: A `trl.GRPOTrainer`, which is changed in place.
      teacher: The teacher. With several processes each makes its own, and the main process's
        choices count.
      example: A function from a task and a seed to a row, with a "prompt" and the columns that the
        reward functions take. By default a task is an index into the trainer's data set.
      reward_range: The least and the greatest weighted sum of rewards, for one fixed scale. By
        default the scales are learned from the rewards.

    Raises:
      InputError: If the trainer is of another kind or has a teacher already, if the teacher needs
        value errors, if `reward_range` is invalid, or if `example` is missing and the family is not
        the `Items` of the trainer's data set.
    """
    if not (hasattr(trainer, _GENERATE) and hasattr(trainer, _REWARD)):
        raise InputError(
            "trainer: should be a trl.GRPOTrainer, of a version of TRL that jaxcur's extra 'trl' "
            "allows"
        )
    if _GENERATE in vars(trainer):
        raise InputError("trainer: it has a teacher already")
    if not isinstance(teacher, Teacher) or teacher.needs_value_errors:
        raise InputError("teacher: should be a jaxcur.Teacher, and one that needs no value errors")
    if reward_range is not None:
        _check_range(reward_range)
    example = example or _row_of(trainer.train_dataset, teacher)
    hooks = _Hooks(trainer, teacher, example, reward_range)
    by_method: dict[str, Callable[..., Any]] = {
        _GENERATE: hooks.generate,
        _REWARD: hooks.reward,
        "train": hooks.train,
    }
    for name, hook in by_method.items():
        setattr(trainer, name, functools.partial(hook, getattr(trainer, name)))

    class TeacherCheckpoints(import_extra("transformers", "trl").TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            hooks.restore()

        def on_save(self, *_: Any, **__: Any) -> None:
            hooks.save()

    trainer.add_callback(TeacherCheckpoints())


def _check_range(reward_range: Any) -> None:
    ends = plain(reward_range)
    is_pair = isinstance(ends, list | tuple) and len(ends) == 2 and all(map(is_number, ends))
    if not (is_pair and ends[0] < ends[1]):
        raise InputError(f"reward_range: should be (least, greatest), not {reward_range!r:.60}")


def _row_of(dataset: Any, teacher: Teacher) -> Example:
    """Returns the default `example`, which looks up a task's item in the data set."""
    (key, axis), *others = teacher.family.axes.items()
    if others or not isinstance(axis, Items) or not hasattr(dataset, "__len__"):
        raise InputError(
            "give `example`, a function that turns a task into a row of the data set. It can be "
            "left out only if the teacher's one axis is the Items of an indexed data set"
        )
    if len(axis) != len(dataset):
        raise InputError(f"the teacher has {len(axis):,} items, and the data set {len(dataset):,}")
    return lambda task, _: dataset[task[key]]


class _Hooks:
    """What runs around a trainer's own methods. Each hook gets the original method first."""

    def __init__(
        self,
        trainer: Any,
        teacher: Teacher,
        example: Example,
        reward_range: tuple[float, float] | None,
    ) -> None:
        self._trainer = trainer
        self._teacher = teacher
        self._proxy = TeacherProxy.of(teacher)
        self._example = example
        self._weights = trainer.reward_weights.numpy().astype(float)
        self._range = reward_range
        self._scales = RewardScales(self._weights)
        self._places: np.ndarray | None = None  # Of all processes' groups that are under way.
        self._resumed: Any = None
        # Under tensor parallelism, so many neighbouring ranks hold one copy of the model.
        parallelism = trainer.accelerator.parallelism_config
        self._ranks_of_a_model = parallelism.tp_size if parallelism else 1
        self._models = trainer.accelerator.num_processes // self._ranks_of_a_model

    def generate(self, original: Callable[..., Any], inputs: list[Any]) -> Any:
        """Generates completions for the teacher's prompts, in place of the data loader's.

        Each copy of the model has an equal slice of the groups, which may cut through a group.
        """
        trainer = self._trainer
        self._places = None
        if not trainer.model.training:
            return original(inputs)
        group = trainer.num_generations
        if self._ranks_of_a_model > 1 and len(inputs) % group:
            raise InputError(
                f"with tensor parallelism each process needs whole groups, so its {len(inputs)} "
                f"completions should be a multiple of num_generations, {group}; change "
                "per_device_train_batch_size"
            )
        places = [self._proxy.call(Teaching.propose_places, len(inputs) * self._models // group)]
        (self._places,) = import_extra("accelerate.utils", "trl").broadcast_object_list(places)
        tasks = self._teacher.family.tasks(self._places)
        rng = np.random.default_rng([trainer.args.seed, self._teacher.episodes])
        seeds = rng.integers(2**31, size=len(tasks)).tolist()
        model = trainer.accelerator.process_index // self._ranks_of_a_model
        groups = ((model * len(inputs) + np.arange(len(inputs))) // group).tolist()
        rows = {index: self._example(tasks[index], seeds[index]) for index in dict.fromkeys(groups)}
        return original([dict(rows[index]) for index in groups])

    def reward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Computes the rewards, and tells the teacher of them.

        The trainer gathers [completions, functions] from all processes. NaN means no reward.
        """
        gathered = original(*args, **kwargs)
        if self._places is None:
            return gathered
        functions = len(self._weights)
        rewards = gathered.detach().float().cpu().numpy().astype(float)
        # The ranks of one model have the same completions, which count once.
        rewards = rewards.reshape(self._models, self._ranks_of_a_model, -1, functions)[:, 0]
        rewards = rewards.reshape(len(self._places), -1, functions)
        if self._range is None:
            self._tell_on_learned_scales(self._places, rewards)
        else:
            self._tell_within(self._places, rewards, *self._range)
        return gathered

    def _tell_on_learned_scales(self, places: np.ndarray, rewards: np.ndarray) -> None:
        scores, rates = self._scales.scored(rewards)
        groups, rollouts = np.nonzero(~np.isnan(scores))
        self._proxy.call(
            Teaching.add_batch,
            places[groups],
            scores[groups, rollouts],
            steps=np.ones(len(groups)),
            group_rates=rates[groups],
        )

    def _tell_within(
        self, places: np.ndarray, rewards: np.ndarray, low: float, high: float
    ) -> None:
        totals = summed_rewards(weighted_rewards(rewards, self._weights))
        scores = (totals - low) / (high - low)
        if (is_outside := abs(scores - 0.5) > 0.5001).any():
            raise InputError(
                f"a reward of {totals[is_outside][0]:g} is outside the reward_range, {low:g} to "
                f"{high:g}; leave that out of teach_grpo, which then finds the scale itself"
            )
        self._teacher.update(self._teacher.family.tasks(places), scores.clip(0, 1))

    def train(
        self,
        original: Callable[..., Any],
        resume_from_checkpoint: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Notes which checkpoint training resumes from, since no callback is told."""
        self._resumed = resume_from_checkpoint
        return original(resume_from_checkpoint, *args, **kwargs)

    def _checkpoint(self) -> Path:
        trainer = self._trainer
        return Path(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}")

    def save(self) -> None:
        """Writes the teacher and the scales into the checkpoint that the trainer has just made."""
        if self._trainer.args.should_save:
            self._teacher.save(self._checkpoint() / FILE)
            write_reward_scales(self._checkpoint() / SCALES_FILE, self._scales.to_arrays())

    def restore(self) -> None:
        """Reads the teacher and the scales from the checkpoint, if training resumes."""
        if not self._resumed:
            return
        path = (self._checkpoint() if self._resumed is True else Path(self._resumed)) / FILE
        if not path.exists():
            return warn(f"{path.parent} has no {FILE}, so the teacher starts anew")
        header, arrays, _ = read_teacher(path)
        if (header["family"], header["method"]) != (
            self._teacher.family.to_json(),
            self._teacher.name,
        ):
            raise InputError(f"{path} is of a teacher with another family or method")
        self._teacher.restore(arrays)
        # If no scales are saved for these reward functions, the scales are learned again from the
        # next batch.
        if (scales := path.with_name(SCALES_FILE)).exists():
            saved = read_reward_scales(scales)
            if len(saved["least"]) == len(self._weights):
                self._scales.from_arrays(saved)


_REMEMBERED = 256  # Of each source, the latest groups whose rewards differ.
# This share of the remembered groups, the widest, count only as much as the next widest.
_OUTLIERS = 0.1


class Scored(NamedTuple):
    """What a teacher is told of groups of rollouts."""

    scores: np.ndarray  # [groups, rollouts] from 0 to 1, or NaN for a rollout without a reward
    rates: np.ndarray  # [groups] the success rate that has each group's spread


class RewardScales:
    """Learns the scales from the rewards, since nobody knows a penalty's range beforehand.

    A group's spread is measured against the usual gap between a lost and a won rollout. So a
    function that always pays the same, or that rarely pays at all, does not shrink the spread.

    A score has a more cautious scale, so that a status calls nothing won for paying more than the
    rest. Its top is the most that the functions can pay together. Its bottom is 0, or the reward of
    a lost rollout if that is less.

    Args:
      weights: [functions] what multiplies each function's reward in their sum.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self._weights = weights
        self._least, self._most = np.zeros(
            (2, len(weights))
        )  # Of each function's weighted rewards.
        # For each source, [groups, 2] least and greatest sums.
        self._extremes: dict[tuple[bool, ...], np.ndarray] = {}

    def scored(self, rewards: np.ndarray) -> Scored:
        """Learns from [groups, rollouts, functions] rewards, and scores them.

        A reward is NaN where a function gave none.
        """
        weighted = weighted_rewards(rewards, self._weights)
        self._least = np.fmin(self._least, np.fmin.reduce(weighted, axis=(0, 1)))
        self._most = np.fmax(self._most, np.fmax.reduce(weighted, axis=(0, 1)))
        totals = summed_rewards(weighted)
        sources = ~np.isnan(weighted).all(axis=1)
        scores = np.full(totals.shape, np.nan)
        rates = np.full(len(totals), np.nan)
        for source in np.unique(sources[sources.any(axis=1)], axis=0):
            rows = (sources == source).all(axis=1)
            scores[rows], rates[rows] = self._of_source(source, totals[rows])
        return Scored(scores, rates)

    def _of_source(self, source: np.ndarray, totals: np.ndarray) -> Scored:
        extremes = self._remember(tuple(source.tolist()), totals)
        top = self._top(source)
        if not len(extremes):  # No group has had any spread.
            scores = _scaled(totals, min(np.nanmin(totals), 0), top)
            return Scored(scores, (np.nanmean(scores, axis=1) >= 0.5).astype(float))
        lost, won = _usual_extremes(extremes)
        # The scaled totals are not clipped, so that a group above or below the usual ones keeps its
        # spread.
        rates = rates_with_the_same_spread((totals - lost) / (won - lost))
        return Scored(_scaled(totals, min(lost, 0), top), rates)

    def _remember(self, source: tuple[bool, ...], totals: np.ndarray) -> np.ndarray:
        """Adds the groups whose rewards differ, and returns the source's [groups, 2] extremes."""
        new = np.column_stack([np.nanmin(totals, axis=1), np.nanmax(totals, axis=1)])
        # Sums that differ only by float32's rounding, such as 0.1 + 0.2 and 0.3, are equal.
        differs = ~np.isclose(new[:, 0], new[:, 1], rtol=1e-6, atol=0)
        every = np.concatenate([self._extremes.get(source, new[:0]), new[differs]])
        self._extremes[source] = every[-_REMEMBERED:]
        return self._extremes[source]

    def _top(self, source: np.ndarray) -> float:
        """Returns the most that a source's functions can pay together.

        A function is taken to pay up to 1 or more, unless it has only ever punished.
        """
        is_penalty = (self._least < 0) & (self._most == 0)
        return float(np.maximum(self._most, self._weights)[source & ~is_penalty].sum())

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns what has been learned, for a checkpoint."""
        sources = [source for source, groups in self._extremes.items() for _ in groups]
        return {
            "least": self._least,
            "most": self._most,
            "sources": np.array(sources, bool).reshape(-1, len(self._weights)),
            "extremes": np.concatenate([np.empty((0, 2)), *self._extremes.values()]),
        }

    def from_arrays(self, arrays: Arrays) -> None:
        """Restores the result of `to_arrays`."""
        self._least = arrays["least"]
        self._most = arrays["most"]
        sources = arrays["sources"]
        self._extremes = {
            tuple(source.tolist()): arrays["extremes"][(sources == source).all(axis=1)]
            for source in np.unique(sources, axis=0)
        }


def weighted_rewards(rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Multiplies rewards by weights. A missing, infinite or unweighted reward becomes NaN."""
    return np.where(np.isfinite(rewards) & (weights != 0), rewards, np.nan) * weights


def summed_rewards(weighted: np.ndarray) -> np.ndarray:
    """Sums over the functions, on the last axis. A rollout without any reward gets NaN."""
    return np.where(np.isnan(weighted).all(axis=-1), np.nan, np.nansum(weighted, axis=-1))


def _scaled(totals: np.ndarray, bottom: float, top: float) -> np.ndarray:
    if top <= bottom:  # There are only penalties, and those are 0 as a rule.
        return np.where(np.isnan(totals), np.nan, totals >= top)
    return np.clip((totals - bottom) / (top - bottom), 0, 1)


def _usual_extremes(extremes: np.ndarray) -> tuple[float, float]:
    """Returns the usual sums of a lost and of a won rollout, from groups' least and greatest.

    These are medians in which a group counts by its squared width. So the many groups that differ
    only by a small penalty do not outvote the few with a win and a loss.
    """
    widths = extremes[:, 1] - extremes[:, 0]
    widest = np.quantile(widths, 1 - _OUTLIERS, method="lower")
    if (best := extremes[:, 1].max()) > 0:  # A harsh punishment counts only as much as a win.
        widest = min(widest, best)
    weights = np.minimum(widths / widest, 1) ** 2
    lost, won = (_weighted_median(column, weights) for column in extremes.T)
    return lost, won


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(totals, totals[-1] / 2)]])
