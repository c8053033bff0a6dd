"""Stable-Baselines3's algorithms, one agent at a time in worker processes."""

import contextlib
import functools
import itertools
import pickle
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import cloudpickle
import jax
import numpy as np

from jaxcur import limits
from jaxcur.arguments import named_parameters
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_extra, located
from jaxcur.learners.features import common_layout, features_of
from jaxcur.learners.inputs import Features, feature_count
from jaxcur.learners.interface import BaseLearner, Resources, check_in_rollouts
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.protocol import Agents
from jaxcur.learners.sb3.settings import Sb3Settings
from jaxcur.learners.session import AdvanceResult, AgentError, Session, SessionStart, TrainedBatch
from jaxcur.storage.archive import Archive, Arrays
from jaxcur.storage.migrations.defaults import without_additions
from jaxcur.tasks.buffer import Episodes, TaskBuffer
from jaxcur.validation import validated

if TYPE_CHECKING:
    from jaxcur.learners.sb3.model import Model

_NO_SEED = np.zeros(2, np.uint32)
_WEIGHT_COPIES = 8  # Of two networks or more, each with gradients and Adam's moments.


class StableBaselines(BaseLearner):
    """The learner for `kind = "sb3"`. Stable-Baselines3 is imported only when one is made.

    Args:
      tasks: All tasks that an agent may meet.
      settings: The keys of the `[agent]` table.

    Raises:
      InputError: If the library is missing, or refuses the settings or the tasks.
    """

    kind = "sb3"
    name = "Stable-Baselines3"

    def __init__(
        self, tasks: Sequence[Task], settings: Mapping[str, Any] | Sb3Settings | None = None
    ) -> None:
        import_extra("stable_baselines3", "sb3")
        from jaxcur.learners.sb3 import constructor_arguments as arguments
        from jaxcur.learners.sb3.model import ModelSpec

        self._tasks = list(tasks)
        self._layout = common_layout(tasks, self.name)
        with located("agent"):
            self.settings = checked = validated(Sb3Settings, settings or {})
            self.algorithm = arguments.algorithm_named(checked.algorithm)
            actions = len(tasks[0].domain.actions)
            self.arguments = arguments.constructor_arguments(self.algorithm, checked, actions)
            normalizer = arguments.normalizer_arguments(checked)
            self.spec = ModelSpec(
                self.algorithm, checked, self.arguments, normalizer, self.encoders
            )
            if not (self.flattens or all("gymnasium" in t.libraries for t in tasks)):
                raise InputError(f'policy: {checked.policy} needs domain = "gymnasium"')
            limits.how_many_fit(self._memory_needs(tasks[:1], 1), "one agent")
            self._try_a_model(tasks)

    def untrained_model(self, task: Task) -> "Model":
        """Returns a model that is only for looking at. Close it by using it in a `with` block."""
        from jaxcur.learners.sb3.model import Model

        return Model(self.spec, [task], _NO_SEED, 1)

    def _try_a_model(self, tasks: Sequence[Task]) -> None:
        """Refuses now what would fail in training, and notes what only a model can tell."""
        name = self.settings.algorithm
        needs = []
        try:
            with self.untrained_model(tasks[0]) as model:
                self.rollout_steps = model.rollout_steps
                self._left_arguments = model.arguments
                sb3 = model.sb3
                self._uses_her = hasattr(getattr(sb3, "replay_buffer", None), "her_ratio")
                self._deterministic = model.deterministic
                if "action_masks" in named_parameters(sb3.predict):
                    needs.append("action_masks")
                if self._uses_her:
                    needs.append("compute_reward")
                missing = [method for method in needs if not hasattr(model.envs[0], method)]
        except Warning:  # The program has made warnings errors.
            raise
        except Exception as error:  # SB3's checks raise many kinds of error.
            raise InputError(f"{name} refuses this: {error}") from None
        for method in missing:
            raise InputError(f"{name} with these settings needs an environment with {method}()")

    @property
    def flattens(self) -> bool:
        """Whether the policy sees flat features, as the built-in PPO does, or raw observations."""
        return self.settings.policy in ("MlpPolicy", "MlpLstmPolicy")

    @property
    def resources(self) -> Resources:
        return Resources(
            holds_gil=True,
            uses_accelerator=False,
            batches_runs=False,
            memory_needs=self._memory_needs,
        )

    @property
    def has_schedule(self) -> bool:
        rates = map(self._argument, ("learning_rate", "clip_range", "clip_range_vf"))
        return any(map(callable, rates)) or bool(self._argument("exploration_fraction"))

    def resolved_settings(self) -> dict[str, Any]:
        return self.settings.model_dump() | {"deterministic": self._deterministic}

    def with_settings(self, changes: Mapping[str, Any]) -> "StableBaselines":
        return StableBaselines(self._tasks, self.settings.updated(changes))

    def key_parts(self, task: Task) -> object:
        """Returns what a stored result in this task depends on."""
        libraries = [sys.modules[name] for name in ("stable_baselines3", "torch", "gymnasium")]
        settings = without_additions(Sb3Settings, self.settings.model_dump())
        # These tables count with the entries that the constructor adds to them.
        for name in ("policy_kwargs", "replay_buffer_kwargs"):
            if settings.get(name) and not isinstance(settings[name].get("activation_fn"), str):
                settings[name] = self._left_arguments[name]
        return settings, self.algorithm, self._layout, libraries, np

    def _argument(self, name: str) -> Any:
        """Returns a constructor argument's value or default, or 0 if there is no such parameter."""
        parameter = named_parameters(self.algorithm).get(name)
        return self.arguments.get(name, parameter.default) if parameter else 0

    def _memory_needs(self, stages: Sequence[Task], length: int) -> limits.Needs:
        """Estimates the bytes of one model, by the advice that would lower each part."""
        task = stages[-1]
        settings = self.settings
        inputs = feature_count(self.features(task)) if self.flattens else len(task.domain.variables)
        bytes_an_input = 1 if settings.policy.startswith("Cnn") else 4  # Images are bytes.
        row = bytes_an_input * inputs + 4 * len(task.domain.actions) + 16
        earlier = sum(stage.length for stage in stages[:-1]) if settings.carry == "replay" else 0
        buffer = min(self._argument("buffer_size"), earlier + length)
        sizes = [inputs, *jax.tree.leaves((self._argument("policy_kwargs") or {}).get("net_arch"))]
        weights = sum(a * b for a, b in itertools.pairwise(sizes))
        rollout = 0 if buffer else self._argument("n_steps") * settings.envs
        return {
            "under [agent], lower buffer_size": 2 * row * buffer,
            "under [agent], lower n_steps or envs": 2 * row * rollout,
            "under [agent], lower net_arch in policy_kwargs": 4 * _WEIGHT_COPIES * weights,
        }

    def check_plan(self, plan: Plan | WholeStage) -> None:
        plan = check_in_rollouts(plan, self.name, self.rollout_steps)
        if self.settings.carry == "replay" and not self._argument("buffer_size"):
            raise InputError(f'carry = "replay": {self.settings.algorithm} has no replay buffer')
        episode = self.settings.envs * max(task.max_steps for task in plan.tasks)
        if self._uses_her and self._argument("learning_starts") < episode:
            raise InputError(
                "HER learns from whole episodes; under [agent], set learning_starts to "
                f"{episode:,} or more"
            )

    def features(self, task: Task) -> Features:
        return features_of(task, self._layout, None, colours=self.settings.colours)

    def encoders(self, tasks: Sequence[Task]) -> list[Any] | None:
        """Returns each task's function from variables to features, or None for raw observations."""
        if not self.flattens:
            return None
        return [functools.partial(self.features(task).dense, xp=np) for task in tasks]

    def session(self, start: SessionStart) -> Session:
        from jaxcur.learners.sb3.model import Model

        (parent,) = start.parents
        agents = parent.agents if parent else [None] * len(start.seeds)
        lengths = np.maximum(start.lengths, 1).tolist()
        models = [
            Model(self.spec, start.plan.tasks, seed, length, agent)
            for seed, length, agent in zip(start.seeds, lengths, agents, strict=True)
        ]
        return Sb3Session(start, models)

    def policy(self, agents: Agents, task: Task) -> Archive:
        from jaxcur.learners.sb3.model import Model
        from jaxcur.learners.sb3.saving import saved_policy

        with Model(self.spec, [task], _NO_SEED, 1, agents[0]) as model:
            return saved_policy(model, task, self.features(task) if self.flattens else None)


class Sb3Session(Session):
    """The session of Stable-Baselines3, with one model for each trial of one run."""

    def __init__(self, start: SessionStart, models: Sequence["Model"]) -> None:
        super().__init__(start)
        self._models = models

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        ended = []
        task_probs = self._task_probs(tasks)
        for index, model in enumerate(self._models):
            rows: list[tuple[float, ...]] = []
            for env in model.envs:
                env.mix_tasks(task_probs[index], log=rows)
            try:
                model.learn_until(int(steps[index]))
            except Exception as error:  # The environment is the user's code.
                raise AgentError(index) from error
            ended.append(Episodes.from_rows([rows]))
            self.losses[index] = model.losses()
        return AdvanceResult(steps, np.zeros_like(steps), ended)

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        pairs = zip(agents, seeds, strict=True)
        returns = []
        for index, seed in pairs:
            try:
                returns.append(self._models[index].evaluate(task, seed, episodes))
            except Exception as error:  # The environment is the user's code.
                raise AgentError(int(index)) from error
            self.evaluation_steps[index] = self._models[index].evaluation_steps
        return np.array(returns)

    def episode_returns(self, task: Task, seed: np.ndarray, episodes: int) -> np.ndarray:
        returns = self._models[0].episode_returns(task, seed, episodes)
        self.evaluation_steps[0] = self._models[0].evaluation_steps
        return returns

    def has_diverged(self) -> bool:
        return self._models[0].diverged

    def agent_arrays(self) -> dict[str, np.ndarray]:
        return self._pickled("optimizer")

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self._pickled("replay")

    def _pickled(self, carry: str) -> dict[str, np.ndarray]:
        pickled = cloudpickle.dumps([model.state(carry) for model in self._models])
        return {"pickle": np.frombuffer(pickled, np.uint8)}

    def from_arrays(self, arrays: Arrays) -> None:
        for model, state in zip(
            self._models, pickle.loads(arrays["pickle"].tobytes()), strict=True
        ):
            model.restore(state)

    def finish(self) -> list[TrainedBatch]:
        with contextlib.ExitStack() as stack:
            agents = [stack.enter_context(model).agent() for model in self._models]
        return self._one_batch(agents, np.array([model.diverged for model in self._models]))
