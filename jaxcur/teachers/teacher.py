"""The teacher of `jaxcur train`, for any training loop."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxcur import limits
from jaxcur.errors import InputError, located
from jaxcur.files import output_folder
from jaxcur.storage.archive import prefixed, within
from jaxcur.storage.teacher import read_teacher, write_teacher
from jaxcur.tasks.family import Family
from jaxcur.tasks.nesting import axes_from_json
from jaxcur.teachers.history import History
from jaxcur.teachers.method import MakeMethod
from jaxcur.teachers.names import DEFAULT_METHOD, METHODS
from jaxcur.teachers.scores import Episode, read_places, read_results
from jaxcur.teachers.sharing import Home, Shared
from jaxcur.teachers.status import Status
from jaxcur.teachers.teaching import Teaching


class Teacher:
    """Proposes tasks of a family, and learns from their scores which tasks to propose next.

    Threads and the workers of `multiprocessing` may share a teacher: all their calls reach the
    original. A copy that cannot reach its original raises `InputError` when it is asked to propose
    or to learn. In the main process, `copy.deepcopy(teacher)` gives a separate teacher.

    Args:
      family: The tasks to choose from: a `Family`, or a dictionary with the values of each
        parameter from the easiest to the final one, such as `{"size": [5, 8, 16]}`.
      method: How to choose: a built-in method's name, "package.module:Name", or a subclass of
        `TeachingMethod`.
      seed: The seed of the teacher's random choices. With None, they differ in each run.

    Attributes:
      family: The `Family` of tasks.
      name: The method's name.

    Raises:
      InputError: If the family, the method or the seed is invalid, or if the method cannot teach
        this family.
    """

    def __init__(
        self,
        family: Family | Mapping[str, Any],
        method: str | MakeMethod = DEFAULT_METHOD,
        *,
        seed: int | None = 0,
    ) -> None:
        self.family = family if isinstance(family, Family) else Family(family)
        teaching = Teaching(self.family, method, seed)
        self.name = teaching.name
        self._is_built_in = isinstance(method, str) and self.name in METHODS
        self._needs = teaching.needs
        self._shared = Shared(teaching)

    def __repr__(self) -> str:
        return f"<Teacher {self.name!r}: {self.family.summary}, {self.episodes:,} episodes so far>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Teacher":
        # A list, a dictionary or an object enters the memo before its parts are copied. Such a
        # holder keeps its teacher, since Gymnasium copies the arguments of every environment.
        if memo:
            return self
        other = copy.copy(self)
        other._shared = self._shared.separated()  # noqa: SLF001
        return other

    @property
    def episodes(self) -> int:
        """The number of episodes that the teacher has been told of."""
        return self._shared.access(Teaching.count_episodes)

    @property
    def needs_value_errors(self) -> bool:
        """Whether `update` has to be given `value_errors`, as for the method "plr"."""
        return self._needs.value_errors

    @property
    def history(self) -> History:
        """A copy of the sums of episodes, scores and steps over time, which `report` draws."""
        return self._shared.access(Teaching.history)

    def propose(self, count: int = 1) -> list[dict[str, Any]]:
        """Chooses the next tasks to train on.

        Args:
          count: The number of tasks.

        Returns:
          A list of `count` tasks. A task is a dictionary with a value for every axis that it has.
          No item of an `Items` axis comes twice, unless there are more tasks than items.

        Raises:
          InputError: If `count` is no whole number, is negative, or is too large.
        """
        _check_count(count)
        return self._shared.call(Teaching.propose, count)

    def propose_arrays(self, count: int) -> dict[str, np.ndarray]:
        """Chooses tasks as `propose` does, but as arrays, which is far faster for many tasks.

        Args:
          count: The number of tasks.

        Returns:
          A [count, ...] array of values for each key of a task. Where a task lacks a key, its entry
          means nothing. `update` takes this dictionary too.

        Raises:
          InputError: If `count` is no whole number, is negative, or is too large.
        """
        _check_count(count)
        return self.family.arrays(self._shared.call(Teaching.propose_places, count))

    def probabilities(self) -> np.ndarray:
        """Gives the whole distribution of tasks, from which a compiled loop can `draw_tasks`.

        Returns:
          The [family.size] probability of each task, in the order of `family.grid`.

        Raises:
          InputError: If the family is too large to list.
        """
        return self._shared.call(Teaching.probabilities)

    def update(
        self,
        tasks: Iterable[Mapping[str, Any]] | Mapping[str, Any],
        scores: npt.ArrayLike | Iterable[Any] | None,
        *,
        steps: npt.ArrayLike | Iterable[Any] | None = None,
        value_errors: npt.ArrayLike | Iterable[Any] | None = None,
    ) -> None:
        """Tells the teacher how episodes went. Results may come at any time and in any order.

        Args:
          tasks: One task, a list of tasks, or a dictionary with a [tasks] array for each key.
          scores: [tasks] scores from 0 to 1, or [tasks, rollouts] for groups of rollouts. Groups in
            a list may differ in size. An episode whose score is None, NaN or masked is left out.
          steps: The episodes' lengths, one for each task or for each score. With them, time is
            counted in steps and not in episodes.
          value_errors: The episodes' mean absolute advantages, shaped like `steps`. The method
            "plr" needs them.

        Raises:
          InputError: If a task is not in the family, a number is out of range, the shapes differ,
            or needed `value_errors` are missing. None of the episodes is taken then.
        """
        places = read_places(self.family, tasks)
        if value_errors is None:
            self._refuse_without_value_errors()
        places, results = read_results(self._needs, places, scores, steps, value_errors)
        self._shared.call(Teaching.add_results, places, results)

    def update_episode(
        self, episode: Episode, threshold: float = math.nan, own_threshold: float = math.nan
    ) -> None:
        """Tells the teacher of one episode, and leaves the scoring to the teacher.

        The score is the episode's success, once any episode has reported one. Until then it is the
        return, on a scale for each task, as in `jaxcur train`.

        Args:
          episode: The episode that has ended, with its `task`.
          threshold: The return that solves the final task, or NaN. Only the first call's counts.
          own_threshold: The return that solves the episode's own task, or NaN.

        Raises:
          InputError: If the task is not in the family, or if the method needs value errors.
        """
        self._refuse_without_value_errors()
        self._shared.call(Teaching.add_episode, episode, threshold, own_threshold)

    def update_tally(self, tally: Any) -> None:
        """Tells the teacher of the episodes that a compiled loop has counted.

        Args:
          tally: A `Tally` with [..., family.size] fields. Leading axes, as from `vmap`, are summed.

        Raises:
          InputError: If the tally is of another family, or was given an unknown task or a score
            outside 0 to 1, or if the method needs value errors.
        """
        self._refuse_without_value_errors()
        size = self.family.size
        fields = [np.asarray(field, float) for field in tally]
        if len(fields) != 3 or any(field.shape[-1:] != (size,) for field in fields):
            raise InputError(f"tally: should be a jaxcur.Tally of this family's {size:,} tasks")
        episodes, scores, steps = (field.reshape(-1, size).sum(axis=0) for field in fields)
        if not (np.isfinite(scores + steps).all() and (steps >= 0).all()):
            raise InputError("tally: it was given an unknown task, or a score outside 0 to 1")
        tasks = np.repeat(np.arange(size), episodes.astype(int))
        # A tally has no order, so the tasks' episodes are spread evenly.
        ranks = np.arange(len(tasks)) - (np.cumsum(episodes) - episodes)[tasks]
        tasks = tasks[np.argsort((ranks + 0.5) / episodes[tasks], kind="stable")]
        self._shared.call(
            Teaching.add_batch,
            self.family.grid[tasks],
            scores=(scores[tasks] / episodes[tasks]).clip(0, 1),
            steps=steps[tasks] / episodes[tasks],
        )

    def _refuse_without_value_errors(self) -> None:
        if self._needs.value_errors:
            raise InputError(f"{self.name} needs each episode's value_errors, in Teacher.update")

    def status(self) -> Status:
        """Says how far the agent has come, and where it is stuck. No later proposal changes.

        Returns:
          A `Status`, which prints as a few sentences. Its attributes are `episodes`, `final_score`,
          `scores`, `worst`, `is_won`, `may_be_misled` and `explanation`.
        """
        return self._shared.access(Teaching.status)

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a web page with what was trained on when, and the scores along each axis.

        Args:
          folder: The folder for the page and its figures. It is made if it is missing.

        Returns:
          The path of the page, report.html.

        Raises:
          InputError: If the folder cannot be made.
        """
        from jaxcur.plotting import write_figures  # These imports load Matplotlib.
        from jaxcur.teachers.history_figures import history_figures
        from jaxcur.text import write_page

        path = output_folder(folder)
        write_page(
            path,
            "training.html",
            figures=write_figures(path, history_figures(self.history)),
            teacher=self.name,
            status=str(self.status()),
            family=self.family,
        )
        return path / "report.html"

    def state(self) -> dict[str, np.ndarray]:
        """Gives all that the teacher has learned, for a checkpoint of your own.

        Returns:
          NumPy arrays by name, which `restore` takes. The family is not among them.

        Raises:
          InputError: If a method of your own has an attribute that is no array or number.
        """
        return self._shared.access(Teaching.state)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Puts the teacher back into an earlier state.

        Args:
          state: The result of `state`, from a teacher with the same family and method.
        """
        self._shared.access(Teaching.restore, state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the teacher as a NumPy archive that holds no code, whole or not at all.

        Args:
          path: The file to write.

        Raises:
          InputError: If an axis has a value, or the method an attribute, that cannot be saved.
        """
        arrays = self.state() | prefixed("features/", self.family.features())
        write_teacher(path, self.family.to_json(), self.name, arrays, built_in=self._is_built_in)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], method: str | MakeMethod | None = None
    ) -> "Teacher":
        """Reads a teacher that `save` has written, in this or an earlier version of jaxcur.

        Args:
          path: The file to read.
          method: Your own method, if the teacher had one. A file runs no code, so that method has
            to be given again.

        Returns:
          A separate teacher, which goes on exactly as the saved teacher would have.

        Raises:
          InputError: If the file is missing or damaged, or if `method` is missing or another.
        """
        with located(path):
            header, arrays, _ = read_teacher(path)
            name = header["method"]
            if header["built_in"] and name in METHODS:
                method = name
            if not method:
                raise InputError(
                    f"its method {name} is your own, and the file holds no code; pass it as method="
                )
            axes = axes_from_json(header["family"]["axes"], within("features/", arrays))
            teacher = cls(Family(axes, left_out=header["family"]["left_out"]), method)
            if not teacher._shared.access(Teaching.can_restore, arrays):
                raise InputError(f"it was saved with the method {name}, and not {teacher.name}")
            teacher.restore(arrays)
        return teacher


class TeacherProxy:
    """Stands for a teacher inside another object, such as a `CurriculumEnv`.

    A copy of a `Teacher` may be a separate teacher. A copy of a proxy, whether deep or pickled,
    stands for the same teacher, in the teacher's process and in that process's workers.

    Args:
      family: The teacher's family.
      shared: The teacher's state.

    Attributes:
      call: Runs a method of `Teaching` on the teacher's state, as `Shared.call` does.
    """

    def __init__(self, family: Family, shared: Shared[Teaching]) -> None:
        self.family = family
        self.call = shared.call
        self._shared = shared

    @classmethod
    def of(cls, teacher: Teacher) -> "TeacherProxy":
        """Returns a proxy that stands for `teacher`."""
        return cls(teacher.family, teacher._shared)  # noqa: SLF001

    @property
    def is_original_here(self) -> bool:
        """Whether the teacher was made in this process."""
        return self._shared.home.is_here

    def __deepcopy__(self, memo: dict[int, Any]) -> "TeacherProxy":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened_proxy, (self.family, self._shared, self._shared.home)


def _reopened_proxy(family: Family, unpickled: Shared[Teaching], home: Home) -> TeacherProxy:
    """Returns the proxy for an unpickled teacher.

    In the original teacher's own process, the proxy uses the original, since the unpickled state
    would be separate from it.
    """
    return TeacherProxy(family, home.original() or unpickled)


def _check_count(count: Any) -> None:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
        raise InputError(f"count: should be a whole number, 0 or more, not {count!r:.40}")
    limits.enforce(int(count), limits.PROPOSALS, "tasks at once", "ask for fewer")
