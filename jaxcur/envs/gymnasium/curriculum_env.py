"""A Gymnasium environment whose task a teacher chooses at each reset."""

import copy
import inspect
import math
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcur.errors import InputError, import_extra
from jaxcur.tasks.values import is_number
from jaxcur.teachers.scores import Episode, ScoreFunction, own_scores, score_function, success_in
from jaxcur.teachers.sharing import Home, in_vector_worker
from jaxcur.teachers.teacher import Teacher

if TYPE_CHECKING:
    from gymnasium import Env
else:
    try:
        from gymnasium import Env
    except ImportError:  # `from jaxcur import *` has to work without the extra.
        Env = object


# By the id of an unwrapped environment, the last to have been given it.
_users: "weakref.WeakValueDictionary[int, CurriculumEnv]" = weakref.WeakValueDictionary()
_OWN = ("env", "task", "observation_space", "action_space")


class CurriculumEnv(Env):
    """Takes its task from the teacher at each reset, and reports each episode as it ends.

    Copies in this process and in its workers all use the one teacher.

    Args:
      make: From a task's values, as keyword arguments, to its environment. It is called whenever
        the task changes, and may return the same environment with new settings.
      success: "terminated", or a function from an `Episode` to a score from 0 to 1. By default the
        info's `is_success` or `success`, or else the return on each task's own scale.
      threshold: For that scale, the return that solves the final task. By default its spec's.

    Attributes:
      task: That of the episode under way, or of the last one.
    """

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
        self._make, self._teacher, self._function = make, teacher, score_function(success)
        self._closes_first, self._set_from_outside = isinstance(make, type), set[str]()
        self._has_instance = self._is_seeded = self._under_way = self._clips = False
        self._given_threshold, self._return, self._length, self._success = threshold, 0.0, 0, 0.0
        self._adopt(self._made(teacher.family.final), teacher.family.final)
        self._threshold = self._own_threshold if threshold is None else threshold
        own = ("observation_space", "action_space", "metadata", "render_mode")
        vars(self).update({name: getattr(self.env, name) for name in own})
        if hasattr(self.action_space, "low"):
            self._span_the_actions()

    def _span_the_actions(self) -> None:
        """An easier task may allow stronger actions. Each task clips them to its own bounds."""
        family, final = self._teacher.family, self.env.action_space
        if family.easiest != self.task:
            self._change_to(family.easiest)
            other = self.env.action_space
            if not _holds(final, other):
                low, high = np.minimum(final.low, other.low), np.maximum(final.high, other.high)
                self.action_space = type(final)(low, high, dtype=final.dtype)
            self._change_to(family.final)

    def _made(self, task: Mapping[str, Any]) -> Any:
        if not isinstance(env := self._make(**task), Env):
            raise InputError(f"make: for {task}, it gave {env!r:.60} and not an environment")
        return env

    def _adopt(self, env: Any, task: dict[str, Any]) -> None:
        from jaxcur.envs.gymnasium.wrappers import WrapperState, registered_threshold

        other = _users.get(id(env.unwrapped))
        if other is not None and other.env.unwrapped is env.unwrapped:
            vars(other).update(_has_instance=False)
        vars(self).update(env=env, task=task, _wrappers=WrapperState(env), _has_instance=True)
        _users[id(env.unwrapped)] = self
        own = registered_threshold(env) if self._given_threshold is None else None
        self._own_threshold = math.nan if own is None else own

    def _change_to(self, task: dict[str, Any]) -> None:
        old, wrappers, changes = self.env, self._wrappers, self._wrappers.changes()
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
            env, self._closes_first = self._made(task), True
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
        """A seed also decides the task. An episode that is still under way counts as cut off."""
        super().reset(seed=seed)
        if self._under_way and self._length:
            # Where each step costs, being cut short is no way to reach a registered threshold.
            if self._own_threshold < 0 and not self._function:
                self._return = math.nan
            self._report(terminated=False)
        task = self._teacher.propose()[0] if seed is None else self._teacher.task_for_seed(seed)
        if task != self.task or not self._has_instance:
            self._change_to(task)
        self._check_actions()
        own = None if seed is None and self._is_seeded else int(self.np_random.integers(2**31))
        self._is_seeded = self._under_way = True
        self._return, self._length, self._success = 0.0, 0, math.nan
        return self.env.reset(seed=own if seed is None else seed, options=options)

    def _check_actions(self) -> None:
        own = self.env.action_space
        if hasattr(own, "low") and not _holds(self.action_space, own):
            raise InputError(
                f"the task {self.task} has the actions {own}, beyond those of the easiest and the "
                f"final task, {self.action_space}; give all the same with RescaleAction"
            )
        self._clips = hasattr(own, "low") and not _holds(own, self.action_space)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not self._has_instance:
            raise InputError(
                "its environment is closed, or `make` has given the same instance to another "
                "CurriculumEnv; two cannot share one, so let each have its own"
            )
        if self._clips:
            action = np.clip(action, self.env.action_space.low, self.env.action_space.high)
        _, reward, terminated, truncated, info = result = self.env.step(action)
        self._return, self._length = self._return + float(reward), self._length + 1
        if not self._success >= (success := success_in(info)) and not math.isnan(success):
            self._success = success
        # Here, and not at the next reset, whose time differs between vector environments.
        if (terminated or truncated) and self._under_way:
            self._report(terminated=terminated)
        return result

    def _report(self, *, terminated: bool) -> None:
        self._under_way = False
        episode = Episode(self._return, self._length, self._success, float(terminated), self.task)
        if self._function:
            episode = episode._replace(success=own_scores(self._function, [episode])[0])
        self._teacher.update_episode(episode, self._threshold, self._own_threshold)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if self._has_instance:
            self._has_instance = False
            self.env.close()

    def __getattr__(self, name: str) -> Any:
        """The current environment's own methods, such as `action_masks`, stay within reach."""
        if name.startswith("_") or "env" not in vars(self):
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """An attribute that is set from outside goes to this environment, and to each later one."""
        is_own = name.startswith("_") or name in _OWN or hasattr(type(self), name)
        if is_own or "env" not in vars(self):
            return super().__setattr__(name, value)
        if name in self.task:
            raise InputError(f"{name} is an axis, which the teacher sets")
        self.env.set_wrapper_attr(name, value)
        self._set_from_outside.add(name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "CurriculumEnv":
        other = memo[id(self)] = object.__new__(type(self))
        vars(other).update(copy.deepcopy(vars(self), memo))
        return other

    def __getstate__(self) -> tuple[dict[str, Any], Home]:
        return vars(self), self._teacher.home

    def __setstate__(self, state: tuple[dict[str, Any], Home]) -> None:
        """In the original teacher's own process, an unpickled teacher would be a separate one."""
        attributes, home = state
        vars(self).update(attributes, _teacher=home.original() or attributes["_teacher"])


def _check_teacher(teacher: object) -> None:
    if not isinstance(teacher, Teacher):
        raise InputError(f"teacher: should be a jaxcur.Teacher, not {teacher!r:.60}")
    if teacher.needs_value_errors:
        raise InputError(f"{teacher.name} needs value errors, which an environment lacks")
    if teacher.home.is_here and in_vector_worker():
        raise InputError(
            "this teacher was made in a vector environment's worker, which alone would use it; "
            "make it in the main process, and not when a module is imported"
        )


def _holds(wide: Any, narrow: Any) -> bool:
    return bool((wide.low <= narrow.low).all() and (wide.high >= narrow.high).all())


def _layout(space: Any) -> object:
    """Bounds may differ between tasks."""
    if hasattr(space, "spaces"):
        parts = space.spaces
        return {
            key: _layout(parts[key])
            for key in (parts if isinstance(parts, dict) else range(len(parts)))
        }
    return type(space), space.shape, str(getattr(space, "n", getattr(space, "nvec", "")))
