"""Stable-Baselines3's algorithms, one agent at a time in worker processes."""

import functools
import inspect
import operator
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.domains.task import Task
from jaxcur.errors import InputError, import_extra, keyword, located, unknown
from jaxcur.learners.features import Features, common_layout, features_of
from jaxcur.learners.interface import StepsOnlyLearner
from jaxcur.learners.plan import Plan
from jaxcur.learners.policy import SavedPolicy, network_policy
from jaxcur.learners.protocol import Agents
from jaxcur.learners.sb3.settings import Sb3Settings
from jaxcur.learners.session import Session, SessionStart
from jaxcur.validation import validated

_ALGORITHMS = ("PPO", "A2C", "DQN", "SAC", "TD3", "DDPG")
_OURS = ("policy", "env", "seed", "_init_setup_model")  # Arguments that jaxcur gives.


class StableBaselines(StepsOnlyLearner):
    kind, name, held_out_trials = "sb3", "Stable-Baselines3", 10

    def __init__(
        self, tasks: Sequence[Task], settings: Mapping[str, Any] | Sb3Settings | None = None
    ) -> None:
        import_extra("stable_baselines3", "sb3")
        from jaxcur.learners.sb3.model import Model, ModelSpec

        self._layout = common_layout(tasks, self.name)
        with located("agent"):
            self.settings = validated(Sb3Settings, settings or {})
            self.algorithm = _algorithm(self.settings.algorithm)
            self.arguments = _arguments(self.algorithm, self.settings.model_extra or {})
            self.spec = ModelSpec(self.algorithm, self.settings, self.arguments, self.encoders)
            if not (self.flattens or all("gymnasium" in t.traits.libraries for t in tasks)):
                raise InputError(f'policy: {self.settings.policy} needs domain = "gymnasium"')
            try:
                with Model(self.spec, tasks[:1], np.zeros(2, np.uint32), 1) as model:
                    self.rollout_steps = model.rollout_steps
            except (AssertionError, TypeError, ValueError) as error:
                raise InputError(f"{self.settings.algorithm} refuses this: {error}") from None

    @property
    def flattens(self) -> bool:
        """Whether it sees the features that the built-in PPO does, rather than observations."""
        return self.settings.policy == "MlpPolicy"

    @property
    def holds_gil(self) -> bool:
        return True

    def dependencies(self, task: Task) -> object:
        libraries = [sys.modules[name] for name in ("stable_baselines3", "torch", "gymnasium")]
        return self.settings.model_dump(), self.algorithm, self._layout, libraries, np

    def check_plan(self, plan: Plan) -> None:
        super().check_plan(plan)
        if (
            self.settings.carry == "replay"
            and "buffer_size" not in inspect.signature(self.algorithm).parameters
        ):
            raise InputError(f'carry = "replay": {self.settings.algorithm} has no replay buffer')

    def features(self, task: Task) -> Features:
        return features_of(task, self._layout, normalize=False, colours=self.settings.colours)

    def encoders(self, tasks: Sequence[Task]) -> list[Any] | None:
        return (
            [functools.partial(self.features(t).dense, xp=np) for t in tasks]
            if self.flattens
            else None
        )

    def batches_runs(self, plan: Plan) -> bool:
        return False

    def session(self, start: SessionStart) -> Session:
        from jaxcur.learners.sb3.session import Sb3Session

        return Sb3Session(self.spec, start)

    def check_saving(self) -> None:
        options = self.arguments.get("policy_kwargs", {})
        activation = getattr(options.get("activation_fn"), "__name__", "Tanh")
        unusual = self.arguments.get("use_sde") or "features_extractor_class" in options
        built_in = self.algorithm.__module__.startswith("stable_baselines3.")
        if unusual or not (self.flattens and built_in and activation in ("Tanh", "ReLU")):
            raise InputError(
                "save: a file of arrays can hold the MlpPolicy of a built-in algorithm, with Tanh "
                "or ReLU and without use_sde"
            )

    def policy(self, agents: Agents, task: Task) -> SavedPolicy:
        from jaxcur.learners.sb3.model import Model

        with Model(self.spec, [task], np.zeros(2, np.uint32), 1, agents[0]) as model:
            layers, activation, log_std, choice = model.actor()
        return network_policy(
            task, self.features(task), layers, activation, log_std=log_std, choice=choice
        )


def _algorithm(name: str) -> Any:
    if ":" not in name:
        name = f"stable_baselines3:{keyword('algorithm', name, _ALGORITHMS)}"
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"algorithm {name!r} cannot be imported: {error!r}") from None


def _arguments(algorithm: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Turns what TOML can say into what the constructor takes."""
    known = [name for name in inspect.signature(algorithm).parameters if name not in _OURS]
    arguments = {"device": "cpu", **given}
    for name, value in given.items():
        if name not in known:
            raise unknown("key", name, [*Sb3Settings.model_fields, *known])
        if isinstance(value, str) and value.startswith("lin_"):
            try:  # It is called with the share of the stage that is left.
                arguments[name] = functools.partial(operator.mul, float(value.removeprefix("lin_")))
            except ValueError:
                raise InputError(f'{name}: should be like "lin_0.001", not {value!r}') from None
    if not isinstance(arguments.get("train_freq", 1), int):
        raise InputError("train_freq: should be a number of steps, so that a budget is exact")
    options = arguments.get("policy_kwargs")
    if isinstance(options, Mapping) and isinstance(options.get("activation_fn"), str):
        layers = sys.modules["torch"].nn
        name = keyword("activation_fn", options["activation_fn"], layers.modules.activation.__all__)
        arguments["policy_kwargs"] = {**options, "activation_fn": getattr(layers, name)}
    return arguments
