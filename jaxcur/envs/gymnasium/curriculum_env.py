"""A Gymnasium environment whose task a teacher chooses at each reset."""

import inspect
import math
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcur.errors import InputError, import_extra
from jaxcur.tasks.values import is_number
from jaxcur.teachers.scores import Episode, ScoreFunction, own_scores, score_function, success_in
from jaxcur.teachers.sharing import in_vector_worker
from jaxcur.teachers.teacher import Teacher, TeacherProxy
from jaxcur.teachers.teaching import Teaching

if TYPE_CHECKING:
    from gymnasium import Env
else:
    try:
        from gymnasium import Env
    except ImportError:  # `from jaxcur import *` has to work without the extra.
        Env = object


# By the id of an unwrapped environment, the last `CurriculumEnv` that `make` gave it to.
_users: "weakref.WeakValueDictionary[int, CurriculumEnv]" = weakref.WeakValueDictionary()
_NOT_FORWARDED = ("env", "task", "observation_space", "action_space")


class CurriculumEnv(Env):
    """A Gymnasium environment that takes its task from a teacher at each reset.

    It reports each episode to the teacher as the episode ends. Copies of the environment, in this
    process and in its workers, all use the one teacher. Other attributes are read from, and set on,
    the current task's environment.

    Args:
      make: A function from a task's values, as keyword arguments, to the task's environment. It is
        called whenever the task changes, and may return the same environment with new settings.
      teacher: The `Teacher` that chooses the tasks. Make it in the main process.
      success: "terminated", or a function from an `Episode` to a score from 0 to 1. By default the
        score is the info's `is_success` or `success`, or else the return on each task's own scale.
      threshold: The return that solves the final task, for that scale. By default it is the
        threshold that the environment is registered with.

    Attributes:
      task: The task of the episode under way, or of the last episode.
      env: That task's environment.

    Raises:
      InputError: If `make` does not take the family's axes or gives no environment, if the teacher
        needs value errors or was made in a vector environment's worker, or if `success` or
        `threshold` is invalid.
    """

    env: Any
    task: dict[str, Any]
    _task_threshold: float  # The return that solves the current task, or NaN.

    def __init__(
        self,
        make: Callable[..., Any],
        teacher: Teacher,
        *,
        success: str | ScoreFunction | None = None,
        threshold: float | None = None,
    ) -> None:
        import_extra("gymnasium", "gymnasium")
        _check_teacher(teacher)
        try:
            inspect.signature(make).bind(**teacher.family.final)
        except TypeError as error:
            axes = ", ".join(teacher.family.axes)
            raise InputError(f"make: should be a function of the axes, {axes}: {error}") from None
        except ValueError:  # Compiled code may have no signature.
            pass
        if not (threshold is None or is_number(threshold)):
            raise InputError(f"threshold: should be a finite number, not {threshold!r:.60}")
        self._make = make
        self._teacher = TeacherProxy.of(teacher)
        self._function = score_function(success)
        self._given_threshold = threshold
        self._closes_first = isinstance(make, type)  # Before the next environment is made.
        self._set_from_outside: set[str] = set()
        self._has_instance = False
        self._is_seeded = False
        self._clips = False
        # The state of the current episode.
        self._under_way = False
        self._return = 0.0
        self._length = 0
        self._success = 0.0
        self._adopt(self._made(teacher.family.final), teacher.family.final)
        self._threshold = self._task_threshold if threshold is None else threshold
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space
        self.metadata = self.env.metadata
        self.render_mode = self.env.render_mode
        if hasattr(self.action_space, "low"):
            self._span_the_actions()

    def _span_the_actions(self) -> None:
        """Widens the action space to hold the easiest task's actions too.

        An easier task may allow stronger actions. Each task clips actions to its own bounds.
        """
        family, final = self._teacher.family, self.env.action_space
        if family.easiest != self.task:
            self._change_to(family.easiest)
            other = self.env.action_space
            if not _holds(final, other):
                low = np.minimum(final.low, other.low)
                high = np.maximum(final.high, other.high)
                self.action_space = type(final)(low, high, dtype=final.dtype)
            self._change_to(family.final)

    def _made(self, task: Mapping[str, Any]) -> Any:
        if not isinstance(env := self._make(**task), Env):
            raise InputError(
                f"make: for the task {task}, it gave {env!r:.60} and not an environment; it should "
                "return a gymnasium.Env"
            )
        return env

    def _adopt(self, env: Any, task: dict[str, Any]) -> None:
        """Makes `env` the current environment, taking it from any other `CurriculumEnv`."""
        from jaxcur.envs.gymnasium.wrappers import WrapperState, registered_threshold

        other = _users.get(id(env.unwrapped))
        if other is not None and other.env.unwrapped is env.unwrapped:
            other._has_instance = False  # noqa: SLF001
        self._wrappers = WrapperState(env)
        self.task = task
        self.env = env
        self._has_instance = True
        _users[id(env.unwrapped)] = self
        registered = registered_threshold(env) if self._given_threshold is None else None
        self._task_threshold = math.nan if registered is None else registered

    def _change_to(self, task: dict[str, Any]) -> None:
        """Makes the task's environment, and carries over wrappers' state and set attributes."""
        old = self.env
        wrappers = self._wrappers
        changes = wrappers.changes()
        attributes = {name: old.get_wrapper_attr(name) for name in self._set_from_outside}
        if self._closes_first:
            self.close()
        try:
            env = self._made(task)
        except InputError:
            raise
        except Exception:  # A simulator may allow one instance at a time.
            if self._closes_first:
                raise
            self.close()
            env = self._made(task)
            self._closes_first = True
        if env.unwrapped is not old.unwrapped:
            self.close()
            self._is_seeded = False
        self._adopt(env, task)
        for name in ("observation_space", "action_space"):
            if _layout(getattr(env, name)) != _layout(getattr(self, name)):
                raise InputError(
                    f"the task {task} has the {name} {getattr(env, name)}, and the final task "
                    f"{getattr(self, name)}; one agent needs the same in all"
                )
        self._wrappers.take_over(wrappers, changes)
        for name, value in attributes.items():
            env.set_wrapper_attr(name, value)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode in the teacher's next task.

        An episode that is still under way is reported as cut off.

        Args:
          seed: Seeds the episode, and decides the task until the teacher learns more.
          options: Passed on to the task's environment.

        Returns:
          The first observation and the info, from the task's environment.

        Raises:
          InputError: If the task's spaces do not fit those of the final task.
        """
        super().reset(seed=seed)
        if self._under_way and self._length:
            # Where each step costs, being cut short is no way to reach a registered threshold.
            if self._task_threshold < 0 and not self._function:
                self._return = math.nan
            self._report(terminated=False)
        if seed is None:
            (task,) = self._teacher.call(Teaching.propose, 1)
        else:
            task = self._teacher.call(Teaching.task_for_seed, seed)
        if task != self.task or not self._has_instance:
            self._change_to(task)
        self._check_actions()
        if seed is not None or not self._is_seeded:
            drawn_seed = int(self.np_random.integers(2**31))  # For an instance that is new.
            seed = drawn_seed if seed is None else seed
        self._is_seeded = True
        self._under_way = True
        self._return = 0.0
        self._length = 0
        self._success = math.nan
        return self.env.reset(seed=seed, options=options)

    def _check_actions(self) -> None:
        space = self.env.action_space
        if hasattr(space, "low") and not _holds(self.action_space, space):
            raise InputError(
                f"the task {self.task} has the actions {space}, beyond those of the easiest and "
                f"the final task, {self.action_space}; give all the same with RescaleAction"
            )
        self._clips = hasattr(space, "low") and not _holds(space, self.action_space)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Steps the task's environment, and tells the teacher if the episode ends.

        Args:
          action: An element of `action_space`. A continuous action is clipped to the task's bounds.

        Returns:
          The observation, the reward, `terminated`, `truncated` and the info, all unchanged.

        Raises:
          InputError: If the environment is closed or another `CurriculumEnv` has taken it, or if
            the `success` function fails or gives a score outside 0 to 1.
        """
        if not self._has_instance:
            raise InputError(
                "its environment is closed, or `make` has given the same instance to another "
                "CurriculumEnv; two cannot share one, so let each have its own"
            )
        if self._clips:
            action = np.clip(action, self.env.action_space.low, self.env.action_space.high)
        _, reward, terminated, truncated, info = result = self.env.step(action)
        self._return += float(reward)
        self._length += 1
        if not self._success >= (success := success_in(info)) and not math.isnan(success):
            self._success = success
        # Here, and not at the next reset, whose time differs between vector environments.
        if (terminated or truncated) and self._under_way:
            self._report(terminated=terminated)
        return result

    def _report(self, *, terminated: bool) -> None:
        """Tells the teacher of the episode that has just ended."""
        self._under_way = False
        episode = Episode(self._return, self._length, self._success, float(terminated), self.task)
        if self._function:
            episode = episode._replace(success=own_scores(self._function, [episode])[0])
        self._teacher.call(Teaching.add_episode, episode, self._threshold, self._task_threshold)

    def render(self) -> Any:
        """Renders the current task's environment.

        Returns:
          What that environment's `render_mode` gives, such as a [height, width, 3] image.
        """
        return self.env.render()

    def close(self) -> None:
        """Closes the current task's environment. A later `reset` makes a new environment."""
        if self._has_instance:
            self._has_instance = False
            self.env.close()

    def __getattr__(self, name: str) -> Any:
        """Reads an attribute of the current environment, such as its `action_masks` method."""
        if name.startswith("_") or "env" not in vars(self):
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Sets an attribute in the current environment, and in each later environment too."""
        stays_here = name.startswith("_") or name in _NOT_FORWARDED or hasattr(type(self), name)
        if stays_here or "env" not in vars(self):
            return super().__setattr__(name, value)
        if name in self.task:
            raise InputError(f"{name} is an axis, which the teacher sets")
        self.env.set_wrapper_attr(name, value)
        self._set_from_outside.add(name)


def _check_teacher(teacher: object) -> None:
    if not isinstance(teacher, Teacher):
        raise InputError(f"teacher: should be a jaxcur.Teacher, not {teacher!r:.60}")
    if teacher.needs_value_errors:
        raise InputError(
            f"the teacher {teacher.name} needs value errors from the learner's critic, which a "
            "CurriculumEnv cannot see; choose another method, or pass value_errors to "
            "Teacher.update in your own loop"
        )
    if TeacherProxy.of(teacher).is_original_here and in_vector_worker():
        raise InputError(
            "this teacher was made in a vector environment's worker, which alone would use it; "
            "make it in the main process, and not when a module is imported"
        )


def _holds(wide: Any, narrow: Any) -> bool:
    """Returns whether the bounds of the box `wide` contain those of the box `narrow`."""
    return bool((wide.low <= narrow.low).all() and (wide.high >= narrow.high).all())


def _layout(space: Any) -> object:
    """Returns what all tasks' spaces must have in common. Their bounds may differ."""
    if hasattr(space, "spaces"):
        parts = space.spaces
        return {
            key: _layout(parts[key])
            for key in (parts if isinstance(parts, dict) else range(len(parts)))
        }
    return type(space), space.shape, str(getattr(space, "n", getattr(space, "nvec", "")))
