"""Digests of the source code that a compiled kernel depends on."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

PROJECT_PACKAGES = ("node_safety_controller", "node_models", "sim_bridge")


def _list_imports(source: bytes, package: str) -> Iterator[str]:
    """Yield the absolute names in the module-level imports of `source`.

    Numba cannot compile an import inside a function, so a kernel depends on no other imports.
    """
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            parent = resolve_name("." * statement.level + (statement.module or ""), package)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in statement.names)  # or a submodule


@cache
def _read_module(module_name: str) -> tuple[bytes, frozenset[str]]:
    """Return the digest of a loaded module's file, and the project modules that it imports."""
    module = sys.modules[module_name]
    source = Path(module.__file__ or "").read_bytes()
    packages = (*PROJECT_PACKAGES, module_name.partition(".")[0])
    imports = frozenset(
        name
        for name in _list_imports(source, module.__package__ or "")
        if name.partition(".")[0] in packages and name in sys.modules
    )
    return hashlib.sha256(source).digest(), imports


@cache
def compute_source_digest(module_name: str) -> bytes:
    """Return a digest of the module `module_name` and of its transitive project imports.

    A kernel embeds the functions, types and constants that it uses from those modules.
    """
    digests: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        if (name := pending.pop()) not in digests:
            digests[name], imports = _read_module(name)
            pending.extend(imports)
    return hashlib.sha256(b"".join(digests[name] for name in sorted(digests))).digest()
