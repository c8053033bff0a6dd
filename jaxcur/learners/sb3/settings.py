"""The keys of `[agent]` for Stable-Baselines3."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from jaxcur.validation import Count, Number, Schema


class Sb3Settings(Schema):
    """Any other key is an argument of the algorithm's constructor."""

    model_config = ConfigDict(extra="allow")

    kind: Literal["sb3"] = "sb3"
    algorithm: str = "PPO"
    policy: str = "MlpPolicy"
    envs: Annotated[Count, Field(le=1024)] = 1
    normalize: bool | dict[str, Any] = False  # Or the arguments of `VecNormalize`.
    colours: bool = False
    carry: Literal["weights", "optimizer", "replay"] = "weights"
    deterministic: bool | None = None
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = None
    noise_std: Annotated[Number, Field(ge=0)] | None = None
