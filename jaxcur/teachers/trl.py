"""Lets a teacher choose the prompts of TRL's `GRPOTrainer`.

TRL's public hooks do not serve for that. Its data loader reads ahead of the rewards, and reads
again on resuming, and no callback sees a reward. So two of the trainer's methods are wrapped.
"""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxcur.errors import InputError, import_extra, warn
from jaxcur.storage.teacher import read_teacher
from jaxcur.tasks.axes import Items
from jaxcur.tasks.values import is_number
from jaxcur.teachers.teacher import Teacher

Example = Callable[[dict[str, Any], int], Mapping[str, Any]]  # From a task and a seed, to a row.
FILE = "teacher.npz"  # In each of the trainer's checkpoints.
_WRAPPED = ("_generate_and_score_completions", "_calculate_rewards")


def teach_grpo(
    trainer: Any,
    teacher: Teacher,
    example: Example | None = None,
    *,
    reward_range: tuple[float, float] | None = None,
) -> None:
    """From now on, the teacher picks each training prompt, and hears of each group's rewards.

    Args:
      teacher: With several processes, each makes its own. The main one's choices count.
      example: From a task and a seed, to a row with a "prompt" and the columns that the reward
        functions take. By default the task is an index into the trainer's data set.
      reward_range: The least and the greatest weighted sum of rewards. By default each is 0 to 1.
    """
    if not all(hasattr(trainer, name) for name in _WRAPPED):
        raise InputError("trainer: should be a trl.GRPOTrainer, of a version that the extra allows")
    if _WRAPPED[0] in vars(trainer):
        raise InputError("trainer: it has a teacher already")
    if not isinstance(teacher, Teacher) or teacher.needs_value_errors:
        raise InputError("teacher: should be a jaxcur.Teacher, and one that needs no value errors")
    weights = trainer.reward_weights.numpy()
    low, high = reward_range or (float(weights.clip(None, 0).sum()), float(weights.clip(0).sum()))
    if not (is_number(low) and is_number(high) and low < high):
        raise InputError(f"reward_range: should be (least, greatest), not {(low, high)}")
    hooks = _Hooks(trainer, teacher, example or _row_of(trainer.train_dataset, teacher), low, high)
    own: tuple[Callable[..., Any], ...] = hooks.generate, hooks.reward, hooks.train
    for name, hook in zip((*_WRAPPED, "train"), own, strict=True):
        setattr(trainer, name, functools.partial(hook, getattr(trainer, name)))

    class TeacherCheckpoints(import_extra("transformers", "trl").TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            hooks.restore()

        def on_save(self, *_: Any, **__: Any) -> None:
            hooks.save()

    trainer.add_callback(TeacherCheckpoints())


def _row_of(dataset: Any, teacher: Teacher) -> Example:
    (key, axis), *others = teacher.family.axes.items()
    if others or not isinstance(axis, Items) or not hasattr(dataset, "__len__"):
        raise InputError("give `example`, unless the one axis is the Items of an indexed data set")
    if len(axis) != len(dataset):
        raise InputError(f"the teacher has {len(axis):,} items, and the data set {len(dataset):,}")
    return lambda task, _: dataset[task[key]]


class _Hooks:
    def __init__(
        self, trainer: Any, teacher: Teacher, example: Example, low: float, high: float
    ) -> None:
        self._trainer, self._teacher, self._example = trainer, teacher, example
        self._low, self._high = low, high
        self._places: np.ndarray | None = None  # Of all processes' groups that are under way.
        self._resumed: Any = None

    def generate(self, original: Callable[..., Any], inputs: list[Any]) -> Any:
        """Each process has an equal slice of the groups, which may cut through one."""
        trainer, self._places = self._trainer, None
        if not trainer.model.training:
            return original(inputs)
        accelerator, group = trainer.accelerator, trainer.num_generations
        places = [self._teacher.propose_places(len(inputs) * accelerator.num_processes // group)]
        (self._places,) = import_extra("accelerate.utils", "trl").broadcast_object_list(places)
        tasks = self._teacher.family.tasks(self._places)
        rng = np.random.default_rng([trainer.args.seed, self._teacher.episodes])
        seeds = rng.integers(2**31, size=len(tasks)).tolist()
        own = ((accelerator.process_index * len(inputs) + np.arange(len(inputs))) // group).tolist()
        rows = {index: self._example(tasks[index], seeds[index]) for index in dict.fromkeys(own)}
        return original([dict(rows[index]) for index in own])

    def reward(self, original: Callable[..., Any], *given: Any, **named: Any) -> Any:
        """The trainer gathers [completions, functions] from all processes. NaN means no reward."""
        rewards = original(*given, **named)
        if self._places is None:
            return rewards
        each = rewards.detach().float().cpu().numpy()
        totals = np.nansum(each * self._trainer.reward_weights.cpu().numpy(), axis=1)
        scored = ~np.isnan(each).all(axis=1).reshape(len(self._places), -1)
        scores = ((totals - self._low) / (self._high - self._low)).reshape(scored.shape)
        for wrong in totals[(scored & (abs(scores - 0.5) > 0.5001)).ravel()][:1]:
            raise InputError(
                f"a reward of {wrong:g} is outside {self._low:g} to {self._high:g}; give "
                "teach_grpo the reward_range"
            )
        # As in the trainer, a completion without a reward adds nothing to its group's spread.
        means = (scores * scored).sum(axis=1) / np.maximum(scored.sum(axis=1), 1)
        scores, kept = np.where(scored, scores, means[:, None]).clip(0, 1), scored.any(axis=1)
        self._teacher.update(self._teacher.family.tasks(self._places[kept]), scores[kept])
        return rewards

    def train(
        self,
        original: Callable[..., Any],
        resume_from_checkpoint: Any = None,
        *given: Any,
        **named: Any,
    ) -> Any:
        self._resumed = resume_from_checkpoint
        return original(resume_from_checkpoint, *given, **named)

    def _checkpoint(self) -> Path:
        trainer = self._trainer
        return Path(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}")

    def save(self) -> None:
        if self._trainer.args.should_save:
            self._teacher.save(self._checkpoint() / FILE)

    def restore(self) -> None:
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
