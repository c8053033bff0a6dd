"""A Gymnasium environment whose task a teacher chooses at each reset."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from jaxcur.errors import InputError, TrainingError, import_extra
from jaxcur.teachers.scores import Episode, ScoreFunction, own_scores, score_function, success_in
from jaxcur.teachers.sharing import in_vector_worker
from jaxcur.teachers.teacher import Teacher

if TYPE_CHECKING:
    from gymnasium import Env
else:
    try:
        from gymnasium import Env
    except ImportError:  # `from jaxcur import *` has to work without the extra.
        Env = object


class CurriculumEnv(Env):
    """Takes its task from the teacher at each reset, and reports each episode as it ends.

    Copies in this process and in its children all use the one teacher.

    Args:
      make: From a task's values, as keyword arguments, to its environment. It is called whenever
        the task changes, and may return the same environment with new settings.
      success: "terminated", or a function from an `Episode` to a score from 0 to 1. By default the
        info's `is_success`, or else the return on each task's own scale.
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
        if not isinstance(teacher, Teacher):
            raise InputError(f"teacher: should be a jaxcur.Teacher, not {teacher!r:.60}")
        if teacher.needs_value_errors:
            raise InputError(f"{teacher.name} needs value errors, which an environment lacks")
        if teacher.home.is_here and in_vector_worker():
            raise InputError(
                "this teacher was made in a vector environment's worker, which alone would use it; "
                "make it in the main process, and not when a module is imported"
            )
        self._make, self._teacher, self._function = make, teacher, score_function(success)
        self._remote: Any = None
        self.task = teacher.family.final
        self.env = env = self._made(self.task)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        own = getattr(env.spec, "reward_threshold", None)
        self._threshold = next(each for each in (threshold, own, math.nan) if each is not None)
        self._is_seeded, self._under_way, self._return, self._length = False, False, 0.0, 0

    def _made(self, task: Mapping[str, Any]) -> Any:
        if not isinstance(env := self._make(**task), Env):
            raise InputError(f"make: for {task}, it gave {env!r:.60} and not an environment")
        return env

    def _ask(self, method: str, *arguments: Any) -> Any:
        if self._teacher.home.is_here:
            return getattr(self._teacher, method)(*arguments)
        try:
            self._remote = self._remote or self._teacher.home.connect()
            return getattr(self._remote, method)(*arguments)
        except (EOFError, ConnectionError):
            raise TrainingError("the teacher's process has ended") from None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """A seed also decides the task. An episode that is left unfinished is not reported."""
        super().reset(seed=seed)
        task = self._ask("propose", 1)[0] if seed is None else self._ask("task_for_seed", seed)
        if task != self.task:
            self._change_to(task)
        own = None if seed is None and self._is_seeded else int(self.np_random.integers(2**31))
        self._is_seeded, self._under_way, self._return, self._length = True, True, 0.0, 0
        return self.env.reset(seed=own if seed is None else seed, options=options)

    def _change_to(self, task: dict[str, Any]) -> None:
        env = self._made(task)
        for name in ("observation_space", "action_space"):
            if _layout(getattr(env, name)) != _layout(getattr(self, name)):
                raise InputError(
                    f"the task {task} has the {name} {getattr(env, name)}, and the final task "
                    f"{getattr(self, name)}; one agent needs the same in all"
                )
        if env.unwrapped is not self.env.unwrapped:
            self.env.close()
            self._is_seeded = False
        self.env, self.task = env, task

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        _, reward, terminated, truncated, info = result = self.env.step(action)
        self._return, self._length = self._return + float(reward), self._length + 1
        # Here, and not at the next reset, whose time differs between vector environments.
        if (terminated or truncated) and self._under_way:
            self._under_way = False
            self._report(
                Episode(self._return, self._length, success_in(info), float(terminated), self.task)
            )
        return result

    def _report(self, episode: Episode) -> None:
        if self._function:
            self._ask(
                "update_episode", episode._replace(success=own_scores(self._function, [episode])[0])
            )
        else:
            self._ask("update_episode", episode, self._threshold)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
        self._remote = None

    def __getattr__(self, name: str) -> Any:
        """The current environment's own methods, such as `action_masks`, stay within reach."""
        if name.startswith("_") or "env" not in vars(self):
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)


def _layout(space: Any) -> object:
    """Bounds may differ between tasks."""
    if hasattr(space, "spaces"):
        parts = space.spaces
        return {
            key: _layout(parts[key])
            for key in (parts if isinstance(parts, dict) else range(len(parts)))
        }
    return type(space), space.shape, str(getattr(space, "n", getattr(space, "nvec", "")))
