"""The learners that `[agent]` can name as its `kind`."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ConfigDict

from jaxcur.arguments import check_names, converted
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_named, keyword, located
from jaxcur.learners.interface import BaseLearner
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.learners.protocol import Learner
from jaxcur.learners.sarsa.settings import SarsaSettings
from jaxcur.learners.sb3.settings import Sb3Settings
from jaxcur.validation import Schema, validated

DEFAULT_KIND = "sarsa"


class Kind(NamedTuple):
    """What is known of a built-in learner before its module is imported."""

    settings: type[Schema]  # The keys of `[agent]`, with `kind` among them.
    # Raise this with any change to the learner or the domains that can alter a result: it is part
    # of every key in a store.
    version: int
    learner: str  # Where the learner's class is. The class is imported only when needed.
    # Whether the learner's tasks may carry levels and numbers besides their index. A family depends
    # on this, and is built before the learner is.
    takes_task_values: bool = False


KINDS = {
    "sarsa": Kind(SarsaSettings, 1, "jaxcur.learners.sarsa.learner:Sarsa"),
    "ppo": Kind(PpoSettings, 1, "jaxcur.learners.ppo.learner:PPO", takes_task_values=True),
    "sb3": Kind(Sb3Settings, 1, "jaxcur.learners.sb3.learner:StableBaselines"),
}


class OwnSettings(Schema):
    """An `[agent]` table whose kind is "package.module:Name". Other keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    kind: str


def build_learner(tasks: Sequence[Task], settings: Schema, transfer: str) -> BaseLearner | Learner:
    """Makes the learner that a checked `[agent]` table describes. Only Sarsa(λ) uses `transfer`."""
    kind = dict(settings)["kind"]
    if isinstance(settings, OwnSettings):
        return _own_learner(settings)
    options = {"transfer": transfer} if kind == "sarsa" else {}
    return pkgutil.resolve_name(KINDS[kind].learner)(tasks, settings, **options)


def _own_learner(settings: OwnSettings) -> BaseLearner | Learner:
    """Imports and makes a user's learner. Code for one agent is wrapped in a `PythonLearner`."""
    from jaxcur.learners.custom.python_learner import PythonLearner

    factory = import_named("agent:", settings.kind)
    arguments = settings.model_extra or {}
    try:
        check_names(factory, arguments)
        made = factory(**converted(factory, arguments))
    except InputError as error:
        raise InputError(f"agent: {error}") from None
    except Warning:  # The program has made warnings errors.
        raise
    except Exception as error:  # This runs the user's code.
        raise InputError(f"agent: {settings.kind!r} cannot be made: {error!r}") from None
    return made if isinstance(made, BaseLearner | Learner) else PythonLearner(made)


def agent_settings(table: Mapping[str, Any] | Schema) -> Schema:
    """Checks an `[agent]` table against the settings of its kind."""
    if isinstance(table, Schema):
        return table
    if not isinstance(table, Mapping):
        raise InputError(f"agent: should be a table of settings, not {table!r:.60}")
    if ":" in str(table.get("kind")):
        return validated(OwnSettings, table, within=["agent"])
    with located("agent"):
        name = keyword("kind", table.get("kind", DEFAULT_KIND), KINDS)
    return validated(KINDS[name].settings, {**table, "kind": name}, within=["agent"])


def version_of(learner: BaseLearner) -> int:
    """Returns the version that a learner's stored results are keyed by.

    A user's own learner has the default kind's version, which covers the built-in domains.
    """
    return KINDS.get(learner.kind, KINDS[DEFAULT_KIND]).version
