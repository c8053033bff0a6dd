"""Teaching in your own loop.

A case that grows the episodes shows whether a teacher slows down as its history lengthens. A case
that grows the family plays the same episodes at both sizes.
"""

import dataclasses
import runpy
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxcur
from benchmarks.paths.timing import Case
from jaxcur.teachers.names import METHODS

Work = Callable[[], object]
Axes = dict[str, Any]

_TINY_GRPO = Path(__file__).absolute().parents[3] / "tests" / "teachers" / "grpo_run.py"


def _terrain() -> Axes:
    """A small family with three kinds of axis."""
    return {
        "ground": jaxcur.Choice(["sand", "ice", "gravel"]),
        "gap": jaxcur.Range(0.1, 1.4),
        "steps": [1, 2, 4, 7],
    }


def _choice(values: int) -> Axes:
    return {"game": jaxcur.Choice([f"game {index}" for index in range(values)])}


def _levels(tasks: int) -> Axes:
    return {"walls": range(tasks // 50), "keys": range(50)}


def _spreads(axes: int) -> Axes:
    return {f"mass {index}": jaxcur.Spread(0.5, 2.0 + index) for index in range(axes)}


def _intervals(axes: int) -> Axes:
    ranges = {f"gap {index}": jaxcur.Range(0.0, 1.0 + index) for index in range(axes // 2)}
    return ranges | _spreads(axes - len(ranges))


def _items(count: int) -> Axes:
    features = np.random.default_rng(0).random((count, 16), np.float32)
    return {"prompt": jaxcur.Items(count, features)}


def _nested(branches: int) -> Axes:
    own = {"digits": range(2, 9), "noise": jaxcur.Range(0.0, 0.5)}
    return {"puzzle": jaxcur.Choice({f"puzzle {index}": own for index in range(branches)})}


@dataclasses.dataclass
class _Pupil:
    """Wins most easy tasks and few hard ones, at next to no cost of its own."""

    teacher: jaxcur.Teacher
    rng: np.random.Generator = dataclasses.field(default_factory=partial(np.random.default_rng, 1))

    def play_singly(self, episodes: int) -> None:
        for luck in self.rng.random(episodes).tolist():
            (task,) = self.teacher.propose()
            self.teacher.update(task, float(luck > task["gap"] * task["steps"] / 5))

    def play(self, batches: int, batch: int) -> None:
        for _ in range(batches):
            luck = self.rng.random(batch)
            errors = luck if self.teacher.needs_value_errors else None
            self.teacher.update(self.teacher.propose_arrays(batch), luck < 0.6, value_errors=errors)


def singly(episodes: int) -> Work:
    return partial(_Pupil(jaxcur.Teacher(_terrain())).play_singly, episodes)


def one_batch(tasks: int) -> Work:
    pupil = _Pupil(jaxcur.Teacher(_spreads(5)))
    pupil.play(1, 64)
    return partial(pupil.play, 1, tasks)


def bare_batch(tasks: int) -> Work:
    rng, axes = np.random.default_rng(0), _spreads(5)
    return lambda: {name: rng.uniform(axis.low, axis.high, tasks) for name, axis in axes.items()}


def growing_family(axes_of: Callable[[int], Axes], size: int) -> Work:
    """Making the teacher is part of the work."""
    axes = axes_of(size)
    return lambda: _Pupil(jaxcur.Teacher(axes)).play(30, 64)


def other_methods(episodes: int) -> Work:
    axes = {"gap": jaxcur.Range(0.1, 1.4), "steps": range(300)}
    names = [name for name in METHODS if METHODS[name] != METHODS["auto"]]
    pupils = [_Pupil(jaxcur.Teacher(axes, name)) for name in names]
    for pupil in pupils:
        pupil.play(5, 50)  # A method may import a library on its first fit.
    return lambda: [pupil.play(episodes // 50, 50) for pupil in pupils]


def _taught(axes: Mapping[str, Any]) -> jaxcur.Teacher:
    pupil = _Pupil(jaxcur.Teacher(axes))
    pupil.play(10, 512)
    return pupil.teacher


def status_and_report(axes: int) -> Work:
    teacher = _taught(_spreads(axes))
    return lambda: (teacher.status(), teacher.report("report"))


def save_and_load(items: int) -> Work:
    teacher = _taught(_items(items))

    def work() -> object:
        teacher.save("teacher.npz")
        return jaxcur.Teacher.load("teacher.npz")

    return work


def bare_save_and_load(items: int) -> Work:
    teacher = _taught(_items(items))
    arrays: dict[str, Any] = teacher.state() | teacher.family.features()

    def work() -> object:
        np.savez("arrays.npz", **arrays)
        with np.load("arrays.npz") as saved:
            return dict(saved)

    return work


def _cartpole(length: float) -> Any:
    import gymnasium

    env: Any = gymnasium.make("CartPole-v1")
    env.unwrapped.length = length
    return env


def _pole_teacher() -> jaxcur.Teacher:
    return jaxcur.Teacher({"length": jaxcur.Range(1.0, 0.3)})


def stepping(steps: int, *, is_taught: bool) -> Work:
    """Each task is a new environment, in which random actions lose after about 25 steps."""
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=steps).tolist()
    taught = jaxcur.CurriculumEnv(_cartpole, _pole_teacher())

    def started() -> Any:
        env = taught if is_taught else _cartpole(rng.uniform(0.3, 1.0))
        env.reset()
        return env

    def work() -> None:
        env = started()
        for action in actions:
            if any(env.step(action)[2:4]):
                env = started()

    return work


def vector_stepping(envs: int, *, is_taught: bool) -> Work:
    """Each task is a setting of an environment that is kept."""
    import gymnasium

    teacher = _pole_teacher()

    def make() -> Any:
        env = _cartpole(0.5)

        def with_length(length: float) -> Any:
            env.unwrapped.length = length
            return env

        return jaxcur.CurriculumEnv(with_length, teacher) if is_taught else env

    def work() -> None:
        vector = gymnasium.vector.SyncVectorEnv([make] * envs)
        vector.reset(seed=0)
        for actions in np.random.default_rng(0).integers(2, size=(200, envs)):
            vector.step(actions)

    make()  # The first one imports the simulator.
    return work


def grpo(steps: int, *, is_taught: bool) -> Work:
    """The model is tiny, so the teacher's share of the time is at its greatest."""
    tiny = runpy.run_path(str(_TINY_GRPO))

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        return [float(ids[0] % 2) for ids in completion_ids]

    trainer = tiny["tiny_trainer"]("trainer", reward, max_steps=steps, save_strategy="no")
    if is_taught:
        jaxcur.teach_grpo(trainer, jaxcur.Teacher({"row": jaxcur.Items(tiny["PROMPTS"])}))
    return trainer.train


def compiled_loop(tasks: int) -> Work:
    import jax

    teacher = jaxcur.Teacher(_levels(tasks))

    @jax.jit
    def play(key: jax.Array, probabilities: np.ndarray) -> jaxcur.Tally:
        drawn = jaxcur.draw_tasks(key, probabilities, (4096,))
        return jaxcur.Tally.empty(teacher.family).add(drawn, 1 - drawn / tasks)

    keys = list(jax.random.split(jax.random.key(0), 20))
    play(keys[0], teacher.probabilities())

    def work() -> None:
        for key in keys:
            teacher.update_tally(play(key, teacher.probabilities()))

    return work


def _growing(name: str, unit: str, size: int, axes_of: Callable[[int], Axes]) -> Case:
    return Case(
        f"Teacher on {name}, 30 batches of 64", unit, size, partial(growing_family, axes_of)
    )


def _beside_untaught(name: str, unit: str, size: int, prepare: Callable[..., Work]) -> Case:
    ours, bare = partial(prepare, is_taught=True), partial(prepare, is_taught=False)
    return Case(name, unit, size, ours, bare)


TITLE = "Teaching in your own loop"
CASES = [
    Case("Teacher, one task at a time", "episodes", 1000, singly),
    Case("Teacher, one batch", "tasks", 16_384, one_batch, bare_batch),
    _growing("a Choice", "values", 2000, _choice),
    _growing("Ranges and Spreads", "axes", 3, _intervals),
    _growing("Items with features", "items", 100_000, _items),
    _growing("a nested Choice", "branches", 20, _nested),
    Case("The other built-in methods, each in turn", "episodes", 250, other_methods),
    Case("Teacher.status and report", "Spreads", 1, status_and_report),
    Case(
        "Teacher.save and load, with features", "items", 50_000, save_and_load, bare_save_and_load
    ),
    _beside_untaught("CurriculumEnv on CartPole", "steps", 2000, stepping),
    _beside_untaught("CurriculumEnv in a vector, 200 steps", "environments", 16, vector_stepping),
    _beside_untaught("teach_grpo", "steps", 4, grpo),
    Case("draw_tasks and Tally, 20 rounds of 4,096 episodes", "tasks", 10_000, compiled_loop),
]
