"""The base class of all settings, and validation errors that name the file, key and fix."""

import reprlib
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo

from ..errors import InputError


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def _check_magnitude(value: float) -> float:
    if abs(value) > 1e9:
        raise ValueError(f"should be at most 1e9 in magnitude, but is {value:g}")
    return value


Number = Annotated[float, BeforeValidator(_reject_bool), AfterValidator(_check_magnitude)]
Integer = Annotated[int, BeforeValidator(_reject_bool)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def describe_field(description: str, default: Any = ..., **bounds: Any) -> Any:
    """Create a field with the `description` that `ros2 param describe` shows."""
    return Field(default, description=description, **bounds)


def get_field_bounds(field: FieldInfo) -> tuple[float, float] | None:
    """Return the (lower, upper) bounds of a numeric field, or None unless it has both."""
    constraints = list(field.metadata)
    for option in get_args(field.annotation):  # inside `... | None`
        constraints += [
            constraint
            for info in get_args(option)[1:]
            for constraint in getattr(info, "metadata", ())
        ]
    bounds = {
        key: getattr(constraint, key)
        for constraint in constraints
        for key in ("gt", "ge", "le")
        if hasattr(constraint, key)
    }
    low, high = bounds.get("gt", bounds.get("ge")), bounds.get("le")
    return None if low is None or high is None else (float(low), float(high))


class UnknownKeyError(ValueError):
    def __init__(self, key: object, valid_keys: Iterable[str]) -> None:
        names = list(valid_keys)
        close_matches = get_close_matches(str(key).lower(), names, n=1)
        fix = (
            f"did you mean '{close_matches[0]}'?"
            if close_matches
            else f"use one of {', '.join(names)}"
        )
        super().__init__(f"unknown key; {fix}")
        self.key = key


class Settings(BaseModel):
    """Immutable settings that reject non-finite numbers and unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if data is None:  # an empty YAML block
            return {}
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise UnknownKeyError(key, cls.model_fields)
        return data


def validate_settings[S: Settings](
    model: type[S], data: Any, origin: object, parent_keys: tuple[str, ...] = ()
) -> S:
    """Validate `data` as a `model`.

    Errors name the file `origin` and the key path, which starts with `parent_keys`.
    """
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        error = failure.errors()[0]
    keys = [*parent_keys, *error["loc"]]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        keys.append(str(cause.key))
    if cause is not None:
        problem = str(cause)
    elif error["type"] == "missing":
        problem = "is missing and has no default; add the key"
    elif error["type"] == "tuple_type":
        problem = f"should be a list in [brackets], but is {reprlib.repr(error['input'])}"
    elif error["type"] == "model_type":
        problem = "should contain indented `key: value` lines"
    else:
        problem = f"{error['msg'].removeprefix('Input ')}, but is {reprlib.repr(error['input'])}"
    key = ".".join(map(str, keys))
    raise InputError(f"{origin}: {key}: {problem}" if key else f"{origin}: {problem}")
