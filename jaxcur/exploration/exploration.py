"""Exploration and imitation, as a training loop sees them."""

import json
from collections.abc import Sequence

import jax
import numpy as np

from jaxcur.envs.capabilities import level_seeds
from jaxcur.envs.task import Task
from jaxcur.exploration.explorer import Aim, Explorer, Found
from jaxcur.exploration.schedule import ExplorationRecord, ExplorationSchedule
from jaxcur.exploration.simulator import CompiledSimulator, EpisodeProgress, SeededTask, Simulator
from jaxcur.exploration.solutions import Demos, Solution, Solutions, examples
from jaxcur.learners.interface import ImitatingLearner, ImitatingSession
from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.teacher import set_state, state_of
from jaxcur.tasks.buffer import Episodes, TaskValue
from jaxcur.teachers.sampler import TaskSampler

# The most minibatches in one of the teacher's intervals, and the steps and rows of a minibatch.
_IMITATED = (32, 1, 128)
_IMITATED_WITH_MEMORY = (32, 16, 8)
# Continuous actions may have to be fitted closely, with their spread, before any episode is won.
_ROUNDS_TO_FIT = 16
# This share of the levels is from the target. The others are from the teacher's chosen tasks.
_TARGET_SHARE = 0.3


class Exploration:
    """Finds solutions for one run, and has its agent imitate them.

    Args:
      learner: The learner whose agent imitates.
      tasks: The run's listed tasks, with the final task last.
      teacher: Chooses the tasks to explore, and says which episodes are wins.
      schedule: Says how much to explore and to imitate.
      seed: Seeds every random choice of the exploration.
    """

    def __init__(
        self,
        learner: ImitatingLearner,
        tasks: tuple[Task, ...],
        teacher: TaskSampler,
        schedule: ExplorationSchedule,
        seed: Sequence[int],
    ) -> None:
        self._learner = learner
        self._tasks = tasks
        self._teacher = teacher
        self.schedule = schedule
        self._rng = np.random.default_rng(seed)
        self._solutions = Solutions()
        self._limits = np.array([task.max_steps for task in tasks])
        self._made_explorer: Explorer | None = None

    @property
    def _explorer(self) -> Explorer:
        """The explorer, which is made on first use, since most runs under `auto` never explore."""
        if self._made_explorer is None:
            self._made_explorer = Explorer(self._make_simulator(), self._rng)
        return self._made_explorer

    def _make_simulator(self) -> Simulator:
        algorithm, env = self._learner.acting(self._tasks)
        bounds = self._tasks[-1].spec.action_bounds
        if env.pools:
            from jaxcur.envs.gymnasium.snapshots import sound_snapshots
            from jaxcur.exploration.python_simulator import PythonSimulator

            snapshots = sound_snapshots(env.pools[-1].make)
            return PythonSimulator(algorithm, env, bounds, snapshots)
        return CompiledSimulator(algorithm, env, bounds)

    def start_from(self, demos: Demos, task: Task) -> None:
        """Keeps the user's demonstrations of a task as solutions."""
        for variables, masks, actions, total in demos.episodes:
            self._keep(self._learner.inputs(task, variables, masks), actions, total)

    def _keep(self, inputs: np.ndarray, actions: np.ndarray, total: float) -> None:
        """Keeps a solution, with any history added so that steps can be imitated in any order."""
        algorithm, _ = self._learner.acting(self._tasks)
        self._solutions.add(Solution(algorithm.history.along(inputs, actions), actions, total))

    def tell(self, ended: Episodes) -> None:
        """Tells the schedule of the training episodes that ended in the target."""
        in_target = self._teacher.in_target(ended.tasks)
        self.schedule.tell(
            ended.returns[in_target], ended.lengths[in_target], self._teacher.wins(ended)[in_target]
        )

    def explore(
        self, agent: ImitatingSession, learned: int, interval: int, most: int
    ) -> tuple[int, list[Found]]:
        """Ends one of the teacher's intervals, and explores as much as the schedule says.

        Args:
          agent: The agent whose policy some of the environments follow.
          learned: The agent's steps of learning so far.
          interval: The steps of learning in one interval.
          most: The most steps that exploring may take now.

        Returns:
          The steps that were taken, and the solutions that were found.
        """
        schedule = self.schedule
        by_return = self._teacher.scores_returns
        schedule.end_interval(learned, knows_success=not by_return)
        if not (share := schedule.exploration_share(has_solutions=self.has_solutions)):
            return 0, []
        aim = Aim(
            wins=self._wins,
            bar=schedule.bar if by_return else np.inf,
            step_reward=schedule.step_reward,
            limits=self._limits,
        )
        explorer = self._explorer
        before = explorer.simulator.steps
        step_limit = before + most
        found = explorer.explore(
            agent.current_weights(),
            self._new_level,
            aim,
            steps=round(share * interval),
            step_limit=step_limit,
        )
        depends_on_chance = False
        if found and not schedule.has_chance:  # The test costs steps, so one sighting is enough.
            depends_on_chance = explorer.depends_on_chance(found[0], step_limit)
        steps = explorer.simulator.steps - before
        schedule.explored(steps, len(found), depends_on_chance=depends_on_chance)
        for solution in found:
            value = float(aim.value(solution.path.level.task, solution.replay.progress))
            total = np.inf if solution.is_win else value
            self._keep(solution.replay.inputs, self._actions(solution), total)
        return steps, found

    def _actions(self, found: Found) -> np.ndarray:
        """Returns the actions that a solution played, clipped to the task's bounds."""
        actions = found.path.actions[: len(found.replay.inputs)]
        bounds = self._tasks[found.path.level.task.index].spec.action_bounds
        return np.clip(actions, *bounds) if bounds else actions

    def imitate(self, agent: ImitatingSession) -> None:
        """Has the agent imitate the solutions, as much as the schedule says that it needs to."""
        algorithm, _ = self._learner.acting(self._tasks)
        schedule = self.schedule
        shape = _IMITATED_WITH_MEMORY if algorithm.settings.memory else _IMITATED
        minibatches = round(shape[0] * schedule.need)
        if minibatches and (solutions := self._worth_imitating()):
            are_wins = all(solution.total == np.inf for solution in solutions)
            closely = algorithm.continuous and are_wins and schedule.hardly_wins
            for _ in range(_ROUNDS_TO_FIT if closely else 1):
                agent.imitate(
                    examples(solutions, shape, self._rng), minibatches, fits_spread=closely
                )

    @property
    def has_solutions(self) -> bool:
        """Whether any solution is worth imitating."""
        return bool(self._worth_imitating())

    def _worth_imitating(self) -> list[Solution]:
        """Returns the solutions whose return is nearer to the best return than to the agent's."""
        agents_return = self.schedule.mean_return
        better = self._solutions.better_than(agents_return)
        best = max((solution.total for solution in better), default=agents_return)
        return [
            solution
            for solution in better
            if solution.total >= min(best, (agents_return + best) / 2)
        ]

    def _new_level(self) -> SeededTask:
        task = self._teacher.draw_task(self._rng, of_target=self._rng.random() < _TARGET_SHARE)
        if seeds := level_seeds(self._tasks[task.index].domain, evaluation=False):
            level = self._rng.integers(len(seeds), dtype=np.int32)
            return SeededTask(task._replace(level=level), seeds[int(level)])
        return SeededTask(task, int(self._rng.integers(2**31)))

    def _wins(self, task: TaskValue, progress: EpisodeProgress) -> np.ndarray:
        """Returns which of one task's episodes the teacher counts as wins."""
        tasks = jax.tree.map(lambda x: np.broadcast_to(x, (len(progress.time), *np.shape(x))), task)
        no_errors = np.zeros(len(progress.time))
        episodes = Episodes(
            tasks, progress.total, progress.time, progress.success, progress.terminal, no_errors
        )
        return self._teacher.wins(episodes)

    def write_down(self, record: ExplorationRecord, steps: int, found: Sequence[Found]) -> None:
        """Adds what `explore` has just found to the record. `steps` are the run's so far."""
        record.way_back = self._explorer.simulator.way_back
        if found:
            record.solutions += len(found)
            record.add_cost(steps, self.schedule.cost)
            level = found[-1].path.level
            actions = self._actions(found[-1]).tolist()
            record.latest = {
                "task": self._tasks[level.task.index].name,
                "seed": level.seed,
                "actions": actions,
                "return": float(found[-1].replay.progress.total),
            }

    def explanation(self, record: ExplorationRecord, steps: int) -> str:
        """Says whether an unsolved run is stuck at finding solutions or at learning from them.

        `steps` are the steps of exploration. The result is empty if exploring is not the trouble.
        """
        schedule = self.schedule
        if not self.has_solutions:
            if not (steps and schedule.is_flat):  # With a signal, an agent needs no solutions.
                return ""
            return (
                f"It is stuck at finding solutions: {steps:,} steps of exploration have given "
                f"{'none better than its own episodes' if record.solutions else 'none'}. Add "
                "steps, easier variants or --demos."
            )
        if record.solutions:
            cost = f"lately at {schedule.cost:,.0f} steps each"
            found = f"exploration has found {record.solutions:,}, {cost}"
        else:
            found = "it has demonstrations"
        if not schedule.need:
            return f"It no longer needs solutions, since it wins by itself: {found}."
        if self._teacher.knows_wins:
            found += f", and training wins {schedule.win_share:.0%} of its episodes"
        return (
            f"It is stuck at learning from solutions: {found}. "
            "More steps, or memory or more hidden units under [agent], may help."
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the exploration's state, for a checkpoint."""
        explorer = self._made_explorer.to_arrays() if self._made_explorer else {}
        return {
            "generator": np.array(json.dumps(self._rng.bit_generator.state)),
            **prefixed("schedule/", state_of(self.schedule)),
            **prefixed("solutions/", self._solutions.to_arrays()),
            **prefixed("explorer/", explorer),
        }

    def from_arrays(self, arrays: Arrays) -> None:
        """Restores the result of `to_arrays`."""
        if explorer := within("explorer/", arrays):
            self._explorer.from_arrays(explorer, self._new_level().task)
        self._rng.bit_generator.state = json.loads(str(arrays["generator"]))
        set_state(self.schedule, within("schedule/", arrays))
        self._solutions.from_arrays(within("solutions/", arrays))
