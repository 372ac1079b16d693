"""`--set KEY=VALUE`: command-line overrides of a file's settings."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from ..errors import InputError
from .file_loader import parse_yaml
from .validation import UnknownKeyError


def parse_sweep_values(pairs: Iterable[tuple[str, str]]) -> dict[str, list[Any]]:
    """Parse the text of each (key, text) pair as a comma-separated list of YAML values."""
    values_by_key = {}
    for key, text in pairs:
        if key in values_by_key:
            raise InputError(f"--set {key}: is given twice; keep one")
        values_by_key[key] = parse_yaml(os.fsencode(f"values: [{text}]"), f"--set {key}")["values"]
        if not values_by_key[key]:
            raise InputError(f"--set {key}: has no value; write one after the =")
    return values_by_key


def parse_overrides(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    values_by_key = parse_sweep_values(pairs)
    for key, values in values_by_key.items():
        if len(values) > 1:
            raise InputError(f"--set {key}: takes one value here; put a list in [brackets]")
    return {key: values[0] for key, values in values_by_key.items()}


def split_by_prefix(
    values: Mapping[str, Any], prefix: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the entries whose keys have `prefix`, with the prefix removed, and the others."""
    matching = {
        key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)
    }
    return matching, {key: value for key, value in values.items() if not key.startswith(prefix)}


def apply_overrides(tree: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `tree` with each dotted key of `values` set, or removed if None."""
    tree = deepcopy(tree)
    for name, value in values.items():
        branch, (*parents, leaf) = tree, name.split(".")
        for parent in parents:
            if branch.get(parent) is None:
                branch[parent] = {}
            if not isinstance(branch := branch[parent], dict):
                raise InputError(f"--set {name}: {parent} has no keys; set {parent} itself")
        if value is None and leaf not in branch and sorted(leaf) in map(sorted, map(str, branch)):
            raise InputError(f"--set {name}: {UnknownKeyError(leaf, map(str, branch))}")
        branch[leaf] = value
        if value is None:
            del branch[leaf]
    return tree


def describe_origin(path: object, values: Mapping[str, Any]) -> str:
    """Return the origin for error messages: `path`, and --set if `values` has overrides."""
    return f"{path}, with --set" if values else str(path)
