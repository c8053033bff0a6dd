"""The keys of an experiment file, but for its tasks and its agent."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from jaxcur import limits
from jaxcur.errors import clean_name, keyword
from jaxcur.learners.kinds import DEFAULT_KIND, agent_settings
from jaxcur.learners.sarsa.transfer import TRANSFERS
from jaxcur.validation import Count, Natural, Number, Schema, validated

Transfer = Annotated[str, AfterValidator(lambda text: keyword("transfer rule", text, TRANSFERS))]
_Names = Annotated[
    tuple[Annotated[str, AfterValidator(clean_name)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]
_Share = Annotated[Number, Field(gt=0, le=limits.DURATION)]
_Steps = Annotated[Count, Field(le=limits.TASK_STEPS)]


class MetricSettings(Schema):
    jumpstart_episodes: Count = 10
    evaluate_every: Count = 10
    evaluate_steps: _Steps | None = None
    # Unless the user sets this, the number depends on the task. The 1 keeps stored keys valid.
    evaluation_episodes: Annotated[Count, Field(le=10_000)] = 1
    threshold: Number | None = None
    regret_target: Number | None = None
    regret_floor: Number | None = None
    # A teacher's score for an episode: "terminated", a function, or "package.module:name" of one.
    success: str | Callable[..., float] | None = None


class SpaceSettings(Schema):
    durations: Annotated[
        tuple[_Share, ...], Field(min_length=1), AfterValidator(lambda x: tuple(sorted(set(x))))
    ] = (1,)
    repeats: bool = False
    mix: Count = 1


class ExperimentSettings(Schema):
    final: Annotated[_Names, Field(min_length=1)]
    test: _Names = ()
    max_length: Annotated[Natural, Field(le=limits.TASKS)] | None = None
    total_steps: _Steps | None = None
    trials: Count = 10
    seed: Natural = 0
    transfer: Transfer = "subset"
    agent: Any = Field(default_factory=dict)  # Its kind decides its keys.
    metrics: MetricSettings = MetricSettings()
    space: SpaceSettings = SpaceSettings()

    @property
    def final_as_given(self) -> str | tuple[str, ...]:
        """The final task's name, or a tuple if there are several."""
        return self.final if len(self.final) > 1 else self.final[0]


TABLES = ("agent", "metrics", "space")


def parsed_settings(values: Mapping[str, object]) -> ExperimentSettings:
    """Checks an experiment's settings, and turns each table into an object with attributes."""
    settings = validated(ExperimentSettings, values)
    return settings.model_copy(update={"agent": agent_settings(settings.agent)})


def merged(table: Schema, given: Mapping[str, object]) -> dict[str, object]:
    """Returns the settings that were chosen for a table, with the `given` ones changed."""
    return omitted(table, given) | dict(given)


def omitted(table: Schema, given: Mapping[str, object]) -> dict[str, object]:
    """Returns the settings that were chosen for a table, and that `given` leaves out."""
    kind = getattr(table, "kind", DEFAULT_KIND)
    if str(given.get("kind", kind)).lower() != kind.lower():
        return {}  # Another learner has other keys.
    aliases = {name: field.alias or name for name, field in type(table).model_fields.items()}
    named = {aliases.get(key, key) for key in given} | ({"kind"} if kind == DEFAULT_KIND else set())
    chosen = table.model_dump(by_alias=True, exclude_unset=True) | {"kind": kind}
    return {key: value for key, value in chosen.items() if key not in named}
