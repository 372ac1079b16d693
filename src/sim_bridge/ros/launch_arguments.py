"""Parsing of string options from a launch file or from node parameters."""

from argparse import ArgumentTypeError
from collections.abc import Iterable, Mapping

from node_safety_controller.cli import parse_key_value
from node_safety_controller.config.validation import Settings, validate_settings
from node_safety_controller.errors import InputError


def parse_launch_options[S: Settings](
    schema: type[S], arguments: Mapping[str, str], origin: str
) -> S:
    """Validate the launch `arguments` that are fields of `schema`. Raise InputError if invalid."""
    return validate_settings(schema, {key: arguments[key] for key in schema.model_fields}, origin)


def parse_key_values(assignments: Iterable[str], option_name: str) -> list[tuple[str, str]]:
    """Parse NAME=VALUE strings as on the command line. Raise InputError if one is malformed."""
    try:
        return [parse_key_value(assignment) for assignment in assignments]
    except ArgumentTypeError as error:
        raise InputError(f"{option_name}: {error}") from None
