"""Runs pydantic schemas and turns their complaints into one `InputError`."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, ParamSpec, Self, TypeVar, get_args

import pydantic
from pydantic import BeforeValidator, Field
from pydantic_core import ErrorDetails

from jaxcur.arguments import NOTHING
from jaxcur.errors import InputError, unknown


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_boolean)]
Integer = Annotated[int, BeforeValidator(_no_boolean)]
Count = Annotated[Integer, Field(ge=1)]
Natural = Annotated[Integer, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]


class Schema(pydantic.BaseModel):
    """A table of settings, which cannot be changed and refuses unknown keys."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, populate_by_name=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_none(cls, data: object) -> object:
        """TOML has no None, so it arrives as text. Pydantic itself reads no, off and the like."""
        if not isinstance(data, dict):
            return data
        nothing = {
            key: None
            for key, value in data.items()
            if isinstance(value, str)
            and value.lower() in NOTHING
            and key in cls.model_fields
            and type(None) in get_args(cls.model_fields[key].annotation)
        }
        return data | nothing

    def updated(self, changes: Mapping[str, object]) -> Self:
        """Returns a checked copy with other values for some keys, spelled as in a file."""
        return validated(
            type(self), {**self.model_dump(by_alias=True, exclude_unset=True), **changes}
        )


SchemaT = TypeVar("SchemaT", bound=pydantic.BaseModel)
_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def validated(schema: type[SchemaT], data: object, within: Sequence[str] = ()) -> SchemaT:
    """Checks data against a schema, and returns it as an instance of that schema.

    Args:
      schema: The pydantic model.
      data: A dictionary, or an instance already.
      within: The names of the tables that hold the data in a file, for the message.

    Raises:
      InputError: With the place and the cause of the first fault.
    """
    try:
        return schema.model_validate(data)
    except pydantic.ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
        raise InputError(_explain(schema, first, within)) from None


def checked(function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    """Validates those of a function's arguments whose types have constraints, such as `Count`."""
    signature = inspect.signature(function)
    fields = {
        name: (parameter.annotation, None)
        for name, parameter in signature.parameters.items()
        if any(
            hasattr(kind, "__metadata__")
            for kind in (parameter.annotation, *get_args(parameter.annotation))
        )
    }
    schema = pydantic.create_model(function.__name__, **fields)  # type: ignore[call-overload]

    @functools.wraps(function)
    def call(*positional: _Arguments.args, **named: _Arguments.kwargs) -> _Returned:
        bound = signature.bind(*positional, **named)
        constrained = {name: value for name, value in bound.arguments.items() if name in fields}
        bound.arguments |= {
            name: v for name, v in validated(schema, constrained) if name in constrained
        }
        return function(*bound.args, **bound.kwargs)

    return call


def _explain(schema: type[pydantic.BaseModel], error: ErrorDetails, within: Sequence[str]) -> str:
    path = [part for part in error["loc"] if isinstance(part, str)]
    if error["type"] == "extra_forbidden":
        cause = str(unknown("key", path.pop(), _keys_at(schema, path)))
    elif error["type"] == "missing" and isinstance(error["loc"][-1], str):
        cause = f"the key {path.pop()!r} is missing"
    elif error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "model_type":
        cause = f"should be a table of settings, not {error['input']!r:.60}"
    else:
        cause = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}"
    place = ".".join([*within, *path])
    return f"{place}: {cause}" if place else cause


def _keys_at(schema: type[pydantic.BaseModel], path: list[str]) -> list[str]:
    """Returns the keys of the innermost schema on `path`."""
    for key in path:
        pending = [schema.model_fields[key].annotation] if key in schema.model_fields else []
        while pending:
            kind = pending.pop()
            if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
                schema = kind
            pending += get_args(kind)
    return [field.alias or name for name, field in schema.model_fields.items()]
