"""An experiment: source tasks, a final task, a learner and how to measure it."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from jaxcur import limits
from jaxcur.envs.capabilities import Levelled
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, unknown, warn
from jaxcur.experiments.checks import check_agent, check_final, check_metrics, check_task
from jaxcur.experiments.settings import (
    TABLES,
    ExperimentSettings,
    goals_for,
    merged,
    omitted,
    parsed_settings,
    possible_returns,
)
from jaxcur.experiments.task_family import MAX_LENGTH, TaskFamily, expanded, in_order
from jaxcur.experiments.variants import apart_from
from jaxcur.learners.interface import BaseLearner
from jaxcur.learners.kinds import DEFAULT_KIND, build_learner
from jaxcur.learners.protocol import Learner
from jaxcur.tasks.target import Goals
from jaxcur.validation import Schema


class Origin(NamedTuple):
    """What an experiment was loaded from. It is plain data, which a training folder keeps."""

    name: str
    document: dict[str, Any]  # The contents of an experiment file.
    is_id: bool  # Whether the document was made for an environment's id.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """The tasks, the learner and the metrics: everything that decides a curriculum's value.

    `train` and every search take an experiment. Its arguments are the keys of an experiment file,
    which `load_experiment` reads. They are checked at once, and become attributes that cannot be
    set. `replace` and `updated` return changed copies.

    Args:
      tasks: The source tasks, the final task and any test tasks. If the final task has `easier` or
        `vary`, its variants are the source tasks, and the attribute `tasks` includes them.
      final: The name of the task that the agent should learn, or a sequence of several names.
      name: The experiment's name in reports and stores.
      max_length: The most source tasks in a curriculum. By default all of them, or two if they are
        the final task's variants.
      trials: How many agents, each with its own seed, a search trains through each curriculum.
      seed: The number from which all trials' seeds are made.
      transfer: How Sarsa(λ) carries what it has learned to the next task: "subset" or "layerwise".
      agent: The settings of a built-in learner, as a dictionary such as `{"kind": "ppo"}`. The
        default learner is Sarsa(λ).
      metrics: How a learning curve is measured, as a dictionary such as `{"threshold": 0.9}`.
      learner: A learner to use in place of the one that `agent` describes. Then `agent` and
        `transfer` have no effect.
      test: The names of tasks that are held out, and so are neither source tasks nor final tasks.
      total_steps: One budget of environment steps for the source tasks and the final task together.
      space: What else a search may put in a curriculum, as a dictionary with the keys `durations`,
        `repeats` and `mix`.
      loaded_from: For `load_experiment` to fill in. It becomes the attribute `origin`.

    Raises:
      InputError: If a setting is unknown or out of range, two tasks have the same name, `final` or
        `test` names no task, or the tasks do not fit in memory.

    Warns:
      ResultWarning: If the experiment can run but may mislead, as when no policy can reach the
        threshold.
    """

    tasks: Sequence[Task]
    final: Any  # A name, or a sequence of several.
    _: dataclasses.KW_ONLY
    name: str = "experiment"
    max_length: int | None = None
    trials: int = 10
    seed: int = 0
    transfer: str = "subset"
    agent: Any = dataclasses.field(default_factory=dict)
    metrics: Any = dataclasses.field(default_factory=dict)
    learner: Learner | BaseLearner | None = None
    test: Sequence[str] = ()
    total_steps: int | None = None
    space: Any = dataclasses.field(default_factory=dict)
    # This is no field, so that `dataclasses.replace` does not copy it to other tasks.
    loaded_from: dataclasses.InitVar[Origin | None] = None

    origin: Origin | None = dataclasses.field(init=False)
    _variants: TaskFamily | None = dataclasses.field(init=False)

    def __post_init__(self, loaded_from: Origin | None) -> None:
        settings = parsed_settings(
            {key: getattr(self, key) for key in ExperimentSettings.model_fields}
        )
        tasks, variants = _with_variants(
            _with_lengths(self.tasks, settings),
            settings,
            is_ppo=_is_ppo(self.learner, settings.agent),
            expand=self._family_of,
        )
        fields = dict(settings) | {
            "tasks": tasks,
            "final": settings.final_as_given,
            "origin": loaded_from,
            "_variants": variants,
        }
        for key, value in fields.items():
            object.__setattr__(self, key, value)
        self._check()

    def _family_of(self, final: Task, is_ppo: bool) -> TaskFamily:
        """Returns the final task's variants. Only PPO can receive an axis's value as a number."""
        return expanded(final, takes_numbers=is_ppo)

    def _check(self) -> None:
        self._check_names()
        self.check_trials(self.trials)
        if self.learner is not None and not isinstance(self.learner, BaseLearner | Learner):
            raise InputError(
                f"learner: a {type(self.learner).__name__} is not a jaxcur.Learner; wrap it in "
                "jaxcur.JaxLearner or jaxcur.PythonLearner"
            )
        domains = {id(task.domain): task.domain for task in self.tasks}.values()
        levels = sum(domain.level_bytes() for domain in domains if isinstance(domain, Levelled))
        limits.how_many_fit({"lower `levels`, or the tasks' size": levels}, "drawing the levels")
        for task in (task for task in self.tasks if not task.place):
            check_task(task)
            if task.name in self.finals:
                check_final(task, self.metrics)
        check_metrics(self.metrics, self.tasks, [self.by_name[name] for name in self.finals])
        if not self.learner:
            check_agent(self.agent, self.transfer, self.tasks)

    @functools.cached_property
    def family(self) -> TaskFamily:
        """What a teacher chooses among: the easier variants, or else the tasks in their order."""
        if self._variants is not None:
            return self._variants
        return in_order([self.by_name[name] for name in (*self.sources, *self.finals)])

    @property
    def has_variants(self) -> bool:
        """Whether the final task has `easier` or `vary`, which make the source tasks."""
        return self.by_name[self.finals[0]].has_axes

    def _check_names(self) -> None:
        limits.enforce(len(self.tasks), limits.TASKS, "tasks", "use fewer")
        for name, count in collections.Counter(task.name for task in self.tasks).items():
            if count > 1:
                raise InputError(f"duplicate task name {name!r}")
        for name, count in collections.Counter([*self.finals, *self.test]).items():
            if name not in self.by_name:
                raise unknown(
                    f"{'final' if name in self.finals else 'test'} task", name, self.by_name
                )
            if count > 1:
                raise InputError(f"the task {name!r} is named twice in final and test")
        if self.longest > len(self.sources) and not self.space.repeats:
            raise InputError(
                f"max_length: {self.max_length} is above the number of source tasks, "
                f"{len(self.sources)}"
            )

    def __repr__(self) -> str:
        return f"<Experiment {self.name!r}: {len(self.sources)} sources, final {self.final!r}>"

    def check_trials(self, trials: int) -> None:
        """Checks that the experiment can be run with another number of trials.

        Args:
          trials: How many agents would train through each curriculum.

        Raises:
          InputError: If the trials, or all their episodes in one task, are over jaxcur's limit.
        """
        limits.enforce(trials, limits.TRIALS, "trials", "use fewer")
        longest = max(self.tasks, key=lambda task: task.episodes or 0)
        what = f"trials times episodes in task {longest.name!r}"
        episodes = int((longest.episodes or 0) * max(1, *self.space.durations))
        limits.enforce(trials * episodes, limits.TRIAL_EPISODES, what, "lower one of them")

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with other values for some of the constructor's arguments.

        A dictionary for `agent`, `metrics` or `space` replaces that whole table, so the keys that
        it leaves out return to their defaults. To keep them, use `updated`.

        Args:
          **changes: The new values, such as `trials=3`.

        Returns:
          A new experiment, which has been checked like any other.

        Raises:
          InputError: If a name is no argument of `Experiment`, or a value is refused.

        Warns:
          ResultWarning: If a replaced table drops a setting that was not at its default.
        """
        check_fields(changes)
        _warn_of_dropped_settings(changes, {name: getattr(self, name) for name in TABLES})
        origin = None if "tasks" in changes else self.origin
        return dataclasses.replace(self, loaded_from=origin, **changes)

    def updated(self, **changes: Any) -> Self:
        """Returns a copy in which single keys of `agent`, `metrics` or `space` are changed.

        The keys that a dictionary leaves out keep their values, unless `agent` names another kind
        of learner. All other arguments are replaced, as by `replace`.

        Args:
          **changes: The new values, such as `agent={"gamma": 0.9}`.

        Returns:
          A new experiment, which has been checked like any other.

        Raises:
          InputError: If a name is no argument of `Experiment`, or a value is refused.
        """
        for table in TABLES:
            if isinstance(keys := changes.get(table), Mapping):
                changes[table] = merged(getattr(self, table), keys)
        return self.replace(**changes)

    @functools.cached_property
    def finals(self) -> tuple[str, ...]:
        """The names of the final tasks, as a tuple even if there is only one."""
        return (self.final,) if isinstance(self.final, str) else self.final

    @functools.cached_property
    def sources(self) -> tuple[str, ...]:
        """The names of all tasks but the final and the test ones."""
        return tuple(name for name in self.by_name if name not in (*self.finals, *self.test))

    @property
    def longest(self) -> int:
        """The most source tasks in a curriculum: `max_length`, or its default."""
        by_default = min(len(self.sources), MAX_LENGTH) if self.has_variants else len(self.sources)
        return by_default if self.max_length is None else self.max_length

    @functools.cached_property
    def by_name(self) -> dict[str, Task]:
        """Every task, by its name."""
        return {task.name: task for task in self.tasks}

    @functools.cached_property
    def active_learner(self) -> Any:
        """The learner that trains: `learner`, or else the built-in one that `agent` describes."""
        if isinstance(self.learner, BaseLearner):
            return self.learner.for_tasks(self.tasks)
        return self.learner or build_learner(self.tasks, self.agent, self.transfer)

    @functools.cached_property
    def base_learner(self) -> BaseLearner:
        """`active_learner`, behind the interface that jaxcur's own code uses."""
        if isinstance(self.active_learner, BaseLearner):
            return self.active_learner
        from jaxcur.learners.whole_stage import WrappedLearner

        return WrappedLearner(self.active_learner)

    @property
    def transfer_name(self) -> str:
        """How an agent carries over between tasks, in a word for reports."""
        if self.learner:
            return "custom"
        return self.transfer if self.agent.kind == DEFAULT_KIND else self.agent.kind

    @functools.cached_property
    def goals_by_final(self) -> dict[str, Goals]:
        """The threshold and the scale of regret, with defaults filled in, by final task."""
        return {n: goals_for(self.by_name[n], self.metrics, self.total_steps) for n in self.finals}

    @functools.cached_property
    def return_bounds(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest return of an episode, in each final task."""
        return {name: possible_returns(self.by_name[name], self.metrics) for name in self.finals}

    @property
    def goals(self) -> Goals:
        """The threshold and the scale of regret in the first final task."""
        return self.goals_by_final[self.finals[0]]


def check_fields(changes: Mapping[str, object]) -> None:
    """Refuses a name that is no setting of `Experiment`."""
    fields = [field.name for field in dataclasses.fields(Experiment) if field.init]
    for key in changes.keys() - set(fields):
        raise unknown("setting", key, fields)


def _is_ppo(learner: object, agent: Any) -> bool:
    kind = getattr(learner, "kind", "") if learner else agent.kind
    return kind == "ppo"


def _with_lengths(tasks: Iterable[Task], settings: ExperimentSettings) -> list[Task]:
    """Returns the tasks, with `total_steps` as the length of a final task that has none."""
    complete = []
    for task in tasks:
        is_final = task.name in settings.final or task.has_axes
        if task.length:
            complete.append(task)
        elif is_final and settings.total_steps:
            complete.append(task.in_steps(settings.total_steps))
        else:
            remedy = "'steps', or set total_steps" if is_final else "'steps'"
            raise InputError(
                f"task {task.name!r}: the key 'episodes' is missing, so the task has no length; "
                f"give 'episodes' or {remedy}"
            )
    return complete


def _with_variants(
    tasks: Sequence[Task],
    settings: ExperimentSettings,
    *,
    is_ppo: bool,
    expand: Callable[[Task, bool], TaskFamily],
) -> tuple[tuple[Task, ...], TaskFamily | None]:
    """Makes a final task's easier variants the source tasks.

    Returns:
      All tasks of the experiment, and the family of the variants if the final task has any.
    """
    finals = [task for task in tasks if task.name in settings.final]
    final = next((task for task in finals if task.has_axes), None)
    if final is None:
        _refuse_axes_of_sources(tasks, settings)
        for each_final in finals:
            tasks = [task if task.place else apart_from(task, each_final) for task in tasks]
        return tuple(tasks), None
    others = [task for task in tasks if not task.place and task is not final]
    if len(settings.final) > 1 or any(task.name not in settings.test for task in others):
        raise InputError(
            f"task {final.name!r}: its easier variants are the source tasks, so the "
            "experiment can have no other tasks but test ones"
        )
    if final.vary and not is_ppo:
        raise InputError(
            f"task {final.name!r}: vary needs the built-in PPO, which can evaluate on a "
            'distribution; under [agent], set kind = "ppo", or use jaxcur.CurriculumEnv'
        )
    family = expand(final, is_ppo)
    variants = [task for task in family.tasks if task is not final]
    return (*variants, final, *(apart_from(task, final) for task in others)), family


def _refuse_axes_of_sources(tasks: Sequence[Task], settings: ExperimentSettings) -> None:
    if any(task.place for task in tasks):  # A copy of an experiment may have another final task.
        return
    for task in tasks:
        if task.has_axes:
            raise InputError(
                f"task {task.name!r}: only the final task can have "
                f"`{'easier' if task.easier else 'vary'}`, and final is {settings.final_as_given!r}"
            )


def _warn_of_dropped_settings(changes: Mapping[str, object], tables: Mapping[str, Schema]) -> None:
    for name, table in tables.items():
        if isinstance(new_settings := changes.get(name), Mapping):
            unusual = {"kind", *table.model_dump(by_alias=True, exclude_defaults=True)}
            lost = [f"{k} = {v!r}" for k, v in omitted(table, new_settings).items() if k in unusual]
            if lost:
                warn(
                    f"{name}: this replaces the whole table, and so drops {', '.join(lost)}; to "
                    f"change some keys alone, use experiment.updated({name}=...)"
                )
