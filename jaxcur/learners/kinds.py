"""The learners that `[agent]` can name as its `kind`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from jaxcur.domains.task import Task
from jaxcur.errors import InputError, keyword, located
from jaxcur.learners.protocol import Learner
from jaxcur.learners.sarsa.learner import Sarsa
from jaxcur.learners.sarsa.settings import SarsaSettings
from jaxcur.validation import Schema, validated

DEFAULT_KIND = "sarsa"


class Build(Protocol):
    def __call__(self, tasks: Sequence[Task], settings: Any, /, *, transfer: str) -> Learner: ...


class Kind(NamedTuple):
    settings: type[Schema]  # The keys of `[agent]`, with `kind` among them.
    # Raise this with any change to the learner or the domains that can alter a result: it is part
    # of every key in a store.
    version: int
    build: Build


KINDS = {"sarsa": Kind(SarsaSettings, 1, Sarsa)}


def kind_of(settings: Schema) -> Kind:
    return KINDS[dict(settings)["kind"]]


def agent_settings(given: Mapping[str, Any] | Schema) -> Schema:
    """Checks an `[agent]` table against the settings of its kind."""
    if isinstance(given, Schema):
        return given
    if not isinstance(given, Mapping):
        raise InputError(f"agent: should be a table of settings, not {given!r:.60}")
    with located("agent"):
        name = keyword("kind", given.get("kind", DEFAULT_KIND), KINDS)
    return validated(KINDS[name].settings, {**given, "kind": name}, within=["agent"])


def version_of(learner: Learner) -> int:
    """A learner of the user's own has the default kind's, which covers the built-in domains."""
    versions = (kind.version for kind in KINDS.values() if kind.build in type(learner).__mro__)
    return next(versions, KINDS[DEFAULT_KIND].version)
