"""The keys of `[agent]` for PPO."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from jaxcur.validation import Count, Fraction, Natural, Number, Schema

_Positive = Annotated[Number, Field(gt=0)]
_Weight = Annotated[Number, Field(ge=0)]
_Size = Annotated[Count, Field(le=4096)]


class PpoSettings(Schema):
    """PPO's settings, each of which docs/reference/ppo.md describes.

    Where a default depends on the tasks it is None here, and `PPO.resolved_settings` fills it in.
    """

    kind: Literal["ppo"] = "ppo"
    learning_rate: _Positive = 1e-3
    anneal: bool = False
    envs: _Size = 16
    horizon: _Size = 64
    epochs: _Size = 4
    minibatches: _Size = 4
    gamma: Fraction = 0.99
    lambda_: Annotated[Fraction, Field(alias="lambda")] = 0.95
    clip: _Positive = 0.2
    entropy: _Weight = 0.01
    value_weight: _Weight = 0.5
    max_grad_norm: _Positive = 0.5
    hidden: Annotated[tuple[_Size, ...], Field(min_length=1, max_length=16)] = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    shared: bool | None = None
    reward_scale: _Positive | None = None
    normalize: bool = True
    colours: bool = False
    carry: Literal["weights", "optimizer", "body"] = "weights"
    deterministic: bool = False

    memory: Annotated[Natural, Field(le=4096)] = 0
    memory_bias: Number | None = None
    history: Annotated[Natural, Field(le=256)] = 0
    # "module:Name", or a table of that as `name` and its arguments.
    network: str | dict[str, Any] | None = None
    flatten: bool = True
    normalize_observations: bool | None = None
    normalize_rewards: bool | None = None
    initial_std: _Positive = 1.0
    sees_task: bool | None = None
    bound_weight: _Weight = 0.0

    @property
    def rollout_steps(self) -> int:
        return self.envs * self.horizon

    @model_validator(mode="after")
    def _minibatches_are_equal(self) -> Self:
        if self.rollout_steps % self.minibatches or self.rollout_steps < 2 * self.minibatches:
            raise ValueError(
                f"minibatches should divide envs × horizon, {self.rollout_steps}, into parts of 2 "
                "or more"
            )
        if self.memory and self.envs % self.minibatches:
            raise ValueError(f"with memory, minibatches should divide envs, {self.envs}")
        return self

    @model_validator(mode="after")
    def _remembers_in_one_way(self) -> Self:
        if self.memory and self.history:
            raise ValueError(
                "give history or memory, and not both: an agent carries one kind of state from "
                "step to step"
            )
        return self

    def __hash__(self) -> int:
        return hash(repr(self))  # `network` may be a table, which has no hash.
