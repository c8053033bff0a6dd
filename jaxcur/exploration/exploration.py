"""Exploration and imitation, as a training loop sees them."""

import functools
import json
from collections.abc import Sequence

import jax
import numpy as np

from jaxcur.envs.capabilities import level_seeds
from jaxcur.envs.task import Task
from jaxcur.exploration.compiled import CompiledSimulator
from jaxcur.exploration.explorer import Aim, Explorer, Found
from jaxcur.exploration.record import ExplorationRecord
from jaxcur.exploration.schedule import ExplorationSchedule
from jaxcur.exploration.simulator import EpisodeProgress, SeededTask
from jaxcur.exploration.solutions import Demos, Solution, Solutions, examples
from jaxcur.learners.interface import ImitatingLearner, ImitatingSession
from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.teacher import set_state, state_of
from jaxcur.tasks.buffer import Episodes, TaskValue
from jaxcur.teachers.sampler import TaskSampler

# The most minibatches in one of the teacher's intervals, and the steps and rows of each.
_IMITATED, _IMITATED_WITH_MEMORY = (32, 1, 128), (32, 16, 8)
# Continuous actions may have to be fitted closely, with their spread, before any episode is won.
_ROUNDS_TO_FIT = 16
_TARGET_SHARE = 0.3  # Of the levels. The others are from the tasks that the teacher has chosen.


class Exploration:
    """Its `teacher` chooses the tasks to explore, and says which episodes are wins."""

    def __init__(
        self,
        learner: ImitatingLearner,
        tasks: tuple[Task, ...],
        teacher: TaskSampler,
        schedule: ExplorationSchedule,
        seed: Sequence[int],
    ) -> None:
        self._learner, self._tasks, self._teacher = learner, tasks, teacher
        self.schedule, self._rng = schedule, np.random.default_rng(seed)
        self._solutions, self._limits = Solutions(), np.array([task.max_steps for task in tasks])

    @functools.cached_property
    def _explorer(self) -> Explorer:
        """Most runs under `auto` never explore, and are spared this."""
        algorithm, env = self._learner.acting(self._tasks)
        bounds = self._tasks[-1].spec.action_bounds
        if env.pools:
            from jaxcur.envs.gymnasium.snapshots import sound_snapshots
            from jaxcur.exploration.in_python import PythonSimulator

            snapshots = sound_snapshots(env.pools[-1].make)
            return Explorer(PythonSimulator(algorithm, env, bounds, snapshots), self._rng)
        return Explorer(CompiledSimulator(algorithm, env, bounds), self._rng)

    def start_from(self, demos: Demos, task: Task) -> None:
        for variables, masks, actions, total in demos.episodes:
            self._keep(self._learner.inputs(task, variables, masks), actions, total)

    def _keep(self, inputs: np.ndarray, actions: np.ndarray, total: float) -> None:
        """Each step gets any history now, so that the steps can be imitated in any order."""
        algorithm, _ = self._learner.acting(self._tasks)
        self._solutions.add(Solution(algorithm.history.along(inputs, actions), actions, total))

    def tell(self, ended: Episodes) -> None:
        """Takes episodes of training. Only those in the target say how the agent is doing."""
        own = self._teacher.in_target(ended.tasks)
        self.schedule.tell(ended.returns[own], ended.lengths[own], self._teacher.wins(ended)[own])

    def explore(
        self, agent: ImitatingSession, learned: int, interval: int, most: int
    ) -> tuple[int, list[Found]]:
        """Returns the steps that it took, at `most` so many. `learned` are all of PPO's so far."""
        schedule, by_return = self.schedule, self._teacher.scores_returns
        schedule.end_interval(learned, knows_success=not by_return)
        if not (share := schedule.exploration_share(has_solutions=self.has_solutions)):
            return 0, []
        aim = Aim(
            self._wins, schedule.bar if by_return else np.inf, schedule.step_reward, self._limits
        )
        before, given = self._explorer.simulator.steps, (round(share * interval), most)
        found = self._explorer.explore(agent.current_weights(), self._new_level, aim, *given)
        if found and not schedule.has_chance:
            schedule.has_chance = self._explorer.depends_on_chance(found[0])
        steps = self._explorer.simulator.steps - before
        schedule.explored(steps, len(found))
        for each in found:
            value = float(aim.value(each.path.level.task, each.replay.progress))
            total = np.inf if each.is_win else value
            self._keep(each.replay.inputs, self._actions(each), total)
        return steps, found

    def _actions(self, found: Found) -> np.ndarray:
        actions = found.path.actions[: len(found.replay.inputs)]
        bounds = self._tasks[found.path.level.task.index].spec.action_bounds
        return np.clip(actions, *bounds) if bounds else actions

    def imitate(self, agent: ImitatingSession) -> None:
        (algorithm, _), schedule = self._learner.acting(self._tasks), self.schedule
        shape = _IMITATED_WITH_MEMORY if algorithm.settings.memory else _IMITATED
        minibatches = round(shape[0] * schedule.need)
        if minibatches and (solutions := self._worth_imitating()):
            are_wins = all(each.total == np.inf for each in solutions)
            closely = algorithm.continuous and are_wins and schedule.hardly_wins
            for _ in range(_ROUNDS_TO_FIT if closely else 1):
                agent.imitate(
                    examples(solutions, shape, self._rng), minibatches, fits_spread=closely
                )

    @property
    def has_solutions(self) -> bool:
        """Whether it has any that are worth imitating."""
        return bool(self._worth_imitating())

    def _worth_imitating(self) -> list[Solution]:
        """Those whose return is nearer to the best one's than to the agent's."""
        own = self.schedule.mean_return
        better = self._solutions.better_than(own)
        best = max((each.total for each in better), default=own)
        return [each for each in better if each.total >= min(best, (own + best) / 2)]

    def _new_level(self) -> SeededTask:
        task = self._teacher.draw_task(self._rng, of_target=self._rng.random() < _TARGET_SHARE)
        if seeds := level_seeds(self._tasks[task.index].domain, evaluation=False):
            level = self._rng.integers(len(seeds), dtype=np.int32)
            return SeededTask(task._replace(level=level), seeds[int(level)])
        return SeededTask(task, int(self._rng.integers(2**31)))

    def _wins(self, task: TaskValue, progress: EpisodeProgress) -> np.ndarray:
        tasks = jax.tree.map(lambda x: np.broadcast_to(x, (len(progress.time), *np.shape(x))), task)
        return self._teacher.wins(Episodes(tasks, *progress[:4], np.zeros(len(progress.time))))

    def write_down(self, record: ExplorationRecord, steps: int, found: Sequence[Found]) -> None:
        """Takes the run's steps so far, and what `explore` has just found."""
        record.way_back = self._explorer.simulator.way_back
        if found:
            record.solutions += len(found)
            record.add_cost(steps, self.schedule.cost)
            level, actions = found[-1].path.level, self._actions(found[-1]).tolist()
            record.latest = {"task": self._tasks[level.task.index].name, "seed": level.seed}
            record.latest |= {"actions": actions, "return": float(found[-1].replay.progress.total)}

    def explanation(self, record: ExplorationRecord, steps: int) -> str:
        """Says which part an unsolved run is stuck at. Takes the steps of exploration."""
        schedule = self.schedule
        if not self.has_solutions:
            if not (steps and schedule.is_flat):  # With a signal, an agent needs no solutions.
                return ""
            return (
                f"It is stuck at finding solutions: {steps:,} steps of exploration have given "
                f"{'none better than its own episodes' if record.solutions else 'none'}. Add "
                "steps, easier variants or --demos."
            )
        found = f"{record.solutions:,}, lately at {schedule.cost:,.0f} steps each"
        found = f"exploration has found {found}" if record.solutions else "it has demonstrations"
        if not schedule.need:
            return f"It no longer needs solutions, since it wins by itself: {found}."
        wins = f", and training wins {schedule.win_share:.0%} of its episodes"
        return (
            f"It is stuck at learning from solutions: {found}{wins * self._teacher.knows_wins}. "
            "More steps, or memory or more hidden units under [agent], may help."
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        explorer = self._explorer.to_arrays() if "_explorer" in vars(self) else {}
        return {
            "generator": np.array(json.dumps(self._rng.bit_generator.state)),
            **prefixed("schedule/", state_of(self.schedule)),
            **prefixed("solutions/", self._solutions.to_arrays()),
            **prefixed("explorer/", explorer),
        }

    def from_arrays(self, arrays: Arrays) -> None:
        if explorer := within("explorer/", arrays):
            self._explorer.from_arrays(explorer, self._new_level().task)
        self._rng.bit_generator.state = json.loads(str(arrays["generator"]))
        set_state(self.schedule, within("schedule/", arrays))
        self._solutions.from_arrays(within("solutions/", arrays))
