"""Runs pydantic schemas and turns their complaints into one `InputError`."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args

import pydantic
from pydantic import BeforeValidator, Field

from jaxcur.errors import InputError, unknown


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_boolean)]
Integer = Annotated[int, BeforeValidator(_no_boolean)]
Count = Annotated[Integer, Field(ge=1)]
Fraction = Annotated[Number, Field(ge=0, le=1)]


class Schema(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, populate_by_name=True)


SchemaT = TypeVar("SchemaT", bound=pydantic.BaseModel)


def validated(schema: type[SchemaT], data: object) -> SchemaT:
    try:
        return schema.model_validate(data)
    except pydantic.ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
        raise InputError(_explain(schema, first)) from None


def require_count(name: str, value: object, least: int = 1) -> None:
    """Checks one whole-number argument of a function."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} should be a whole number, {least} or more, not {value!r}")


def _explain(schema: type[pydantic.BaseModel], error: Mapping[str, Any]) -> str:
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
    return f"{'.'.join(path)}: {cause}" if path else cause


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
