"""Package attributes that are imported on first use, so that `nsc --help` loads no library."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def import_export(package: str, modules_by_export: Mapping[str, str], name: str) -> Any:
    """Return the attribute `name` of `package`, as the package's `__getattr__` must."""
    if name not in modules_by_export:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    try:
        module = import_module(f".{modules_by_export[name]}", package)
    except AttributeError as error:  # `from package import name` would discard it
        raise ImportError(f"importing {package}.{name} failed: {error}") from error
    return getattr(module, name)
