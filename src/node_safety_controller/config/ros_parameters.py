"""The ROS 2 parameter file format: sections by node name, and dotted or nested keys."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ..errors import InputError
from .file_loader import read_yaml

SECTION = "ros__parameters"


def _iterate_leaves(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from _iterate_leaves(value, f"{name}.")
        elif isinstance(value, list | tuple):
            has_float = any(isinstance(item, float) for item in value)
            yield name, [float(item) if has_float and type(item) is int else item for item in value]
        elif value is not None:
            yield name, value


def flatten_parameters(tree: Mapping[Any, Any], origin: object = "parameters") -> dict[str, Any]:
    """Convert {"a": {"b": 1}} to {"a.b": 1}, in types that ROS accepts.

    The integers in a list that has a float become floats, and null values are dropped.
    """
    flat_parameters: dict[str, Any] = {}
    for name, value in _iterate_leaves(tree):
        if name in flat_parameters:
            raise InputError(f"{origin}: {name}: is set twice; keep one")
        flat_parameters[name] = value
    return flat_parameters


def nest_parameters(flat_parameters: Mapping[str, Any], origin: object) -> dict[str, Any]:
    """Convert dotted keys to nested mappings; the inverse of `flatten_parameters`."""
    tree: dict[str, Any] = {}
    for name, value in flat_parameters.items():
        *parents, leaf = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
            if not isinstance(branch, dict):
                break
        if not isinstance(branch, dict) or leaf in branch:
            raise InputError(f"{origin}: {name}: set both as a value and as a block; keep one")
        branch[leaf] = value
    return tree


def read_sections(path: Path) -> dict[str, dict[str, Any]]:
    """Return the flat parameters of each node pattern, in file order."""

    def iterate_sections(tree: Any, names: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
        if not isinstance(tree, dict) or names == (SECTION,):
            raise InputError(
                f"{path}: {'.'.join(names)}: is outside any node's parameters; "
                f"put it under `/**:` and then `{SECTION}:`"
            )
        if names[-1:] == (SECTION,):
            yield (
                "/" + "/".join(name.strip("/") for name in names[:-1]),
                flatten_parameters(tree, path),
            )
        else:
            for key, value in tree.items():
                yield from iterate_sections(value, (*names, str(key)))

    return dict(iterate_sections(read_yaml(path), ()))


def _select_sections(sections: Mapping[str, Any], node: str) -> tuple[list[str], list[str]]:
    """Return the patterns that match `node` in some namespace, and those that name a namespace."""
    patterns = [name for name in sections if name.rsplit("/", 1)[1] in ("**", "*", node)]
    return patterns, [name for name in patterns if name.rsplit("/", 1)[0].strip("/*")]


def _get_namespaces(patterns: list[str]) -> set[str]:
    return {pattern.rsplit("/", 1)[0] for pattern in patterns}


def read_normalized_sections(path: Path, node: str) -> dict[str, dict[str, Any]]:
    """Return sections from which ROS gives `node` the values that `read_node_parameters` returns.

    ROS applies a section `NAME:` only in the root namespace, so each section for `node` that names
    no namespace is merged into `/**`.
    """
    sections = read_sections(path)
    patterns, namespaced_patterns = _select_sections(sections, node)
    common_values: dict[str, Any] = {}
    other_sections: dict[str, dict[str, Any]] = {}
    for pattern, values in sections.items():
        if pattern in patterns and pattern not in namespaced_patterns:
            common_values |= values
            for earlier_values in other_sections.values():
                for key in values:
                    earlier_values.pop(key, None)
        else:
            other_sections[pattern] = values
    normalized_sections = {"/**": common_values, **other_sections}
    return {name: values for name, values in normalized_sections.items() if values} or sections


def check_section_namespace(path: Path, node: str, qualified_name: str) -> None:
    """Raise InputError if `read_node_parameters` applies a section that the running node ignores.

    A file with sections for several namespaces passes, since `read_node_parameters` rejects it.
    """
    patterns = _select_sections(read_sections(path), node)[1]
    if len(_get_namespaces(patterns)) > 1:
        return
    for pattern in patterns:
        expression = "".join(
            {"**": r"(/\w+)*", "*": r"/\w+"}.get(part, "/" + re.escape(part))
            for part in pattern.split("/")[1:]
        )
        if not re.fullmatch(expression, qualified_name):
            raise InputError(
                f"{path}: {pattern}: does not apply to the node {qualified_name}; start the node "
                f"in that namespace, rename the section to `/**`, or add one for {qualified_name}"
            )


def read_node_parameters(path: Path, node: str) -> dict[str, Any]:
    """Return the nested parameters of `node` in any namespace. As in ROS, later sections win."""
    sections = read_sections(path)
    matching_sections, namespaced_sections = _select_sections(sections, node)
    if not matching_sections or len(_get_namespaces(namespaced_sections)) > 1:
        raise InputError(
            f"{path}: has sections for {', '.join(sections) or 'no node'}; "
            f"the file needs exactly one for {node}, or `/**:`"
        )
    return nest_parameters(
        {key: value for name in matching_sections for key, value in sections[name].items()}, path
    )


def write_sections(path: Path, sections: Mapping[str, Mapping[str, Any]]) -> None:
    """Write a parameter file for the ROS parser, with strings quoted to preserve their type."""
    writer = YAML(typ="safe", pure=True)
    writer.width = 1 << 20
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.Representer = type("Quoting", (writer.Representer,), {})
    writer.Representer.add_representer(
        str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
    )
    writer.dump(
        {name: {SECTION: flatten_parameters(values)} for name, values in sections.items()}, path
    )
