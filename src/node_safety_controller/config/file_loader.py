"""Lookup and reading of user-specified files."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError

from ..errors import InputError

PACKAGE = "node_safety_controller"
MAX_YAML_BYTES = 1_000_000
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 200_000  # with aliases expanded


class FileKind(NamedTuple):
    """A file category, and the subdirectory of config/ that has its shipped files."""

    noun: str
    directory: str
    suffix: str


SCENARIO = FileKind("scenario", "", ".yaml")
CONFIG = FileKind("config", "robots", ".yaml")
RECIPE = FileKind("recipe", "recipes", ".yaml")
POLICY = FileKind("policy", "policies", ".safetensors")
RVIZ = FileKind("RViz configuration", "rviz", ".rviz")


class _PlainDataConstructor(SafeConstructor):
    """A safe YAML constructor that also accepts the tuple tag that launch_ros writes for lists."""


_PlainDataConstructor.add_constructor(
    "tag:yaml.org,2002:python/tuple", SafeConstructor.construct_yaml_seq
)


def find_shipped_directory() -> Path:
    """Return the config/ directory of the checkout, or of the pip or colcon install prefix."""
    for parent in Path(__file__).resolve().parents:
        for root in (parent / "share" / PACKAGE, parent):
            if (root / "package.xml").is_file() and (root / "config").is_dir():
                return root / "config"
    raise InputError(f"share/{PACKAGE}/config is missing; reinstall the package")


def resolve_path(directory: Path, name: str | Path) -> Path:
    return directory / os.path.expanduser(name)  # noqa: PTH111 (Path's raises for unknown ~user)


def locate_file(name: str | Path, kind: FileKind, directory: Path = Path()) -> Path:
    """Return the file `name` relative to `directory`, else the shipped file of that name."""
    path = resolve_path(directory, name)
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for an overlong name)
        return path
    shipped_paths = {
        file.stem: file
        for file in (find_shipped_directory() / kind.directory).glob(f"*{kind.suffix}")
    }
    if shipped_path := shipped_paths.get(str(name).lower()):
        return shipped_path
    raise InputError(
        f"{path}: no such {kind.noun} file. "
        f"Specify a path or a shipped name: {', '.join(sorted(shipped_paths))}"
    )


def read_yaml(path: Path) -> dict[Any, Any]:
    """Return the mapping in a YAML file. Only plain data is constructed, so no code can run."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    return parse_yaml(content, path)


def parse_yaml(content: bytes, path: object) -> dict[Any, Any]:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor, reader.max_depth = _PlainDataConstructor, MAX_YAML_DEPTH
    if len(content) > MAX_YAML_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_YAML_BYTES:,} bytes")
    try:
        data = reader.load(content)
    except MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(str(error.problem).split())[:200]
        raise InputError(f"{path}: bad YAML{line}: {problem}. Correct that line") from None
    except (YAMLError, ValueError, TypeError) as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"{path}: bad YAML: {problem}. Save the file as UTF-8 YAML") from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: contains no settings; write `key: value` lines")
    _check_expanded_size(data, path)
    return data


def _check_expanded_size(data: dict[Any, Any], path: object) -> None:
    """Raise InputError if aliases expand `data` beyond MAX_YAML_VALUES or MAX_YAML_DEPTH."""
    level_nodes: list[Any] = [data]
    value_count = 0
    for _ in range(MAX_YAML_DEPTH + 1):
        containers = [node for node in level_nodes if isinstance(node, dict | list)]
        value_count += sum(map(len, containers))
        if not containers:
            return
        if value_count > MAX_YAML_VALUES:
            break
        level_nodes = [
            value
            for node in containers
            for value in (node.values() if isinstance(node, dict) else node)
        ]
    raise InputError(
        f"{path}: expands past the limit of {MAX_YAML_VALUES:,} values or {MAX_YAML_DEPTH} levels"
    )
