"""The disk cache of compiled kernels, in place of Numba's.

Numba's cache raises on a truncated file or a full disk, executes a corrupt file, ignores a
read-only directory, and misses a change to a callee in another file. Here each entry is one file:
sha256(source digest + payload), then the payload. Any entry that fails that check is a cache miss.
"""

import hashlib
import logging
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

from .source_digest import compute_source_digest

PORTABLE_CPU = "generic"  # LLVM's name for the baseline instruction set of an architecture
CHECKSUM_SIZE = hashlib.sha256().digest_size
PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent


class CacheStore:
    """Reads entries from `directories`, and writes them to the last one."""

    def __init__(self, directories: list[Path]) -> None:
        self.directories = directories
        self.accepts_portable = True  # whether code for PORTABLE_CPU may replace the host's
        self.write_error: OSError | None = None

    def read_entry(self, filename: str, source_digest: bytes) -> bytes | None:
        """Return the payload of the first valid entry called `filename`, or None."""
        for directory in self.directories:
            with suppress(OSError):
                content = (directory / filename).read_bytes()
                checksum, payload = content[:CHECKSUM_SIZE], content[CHECKSUM_SIZE:]
                if checksum == hashlib.sha256(source_digest + payload).digest():
                    return payload
        return None

    def write_entry(self, filename: str, source_digest: bytes, payload: bytes) -> None:
        """Replace the entry atomically. The first failure is logged, and none is raised."""
        directory = self.directories[-1]
        # Not tempfile, whose mode 0600 would hide an image's cache from the robot's user.
        temporary_path = directory / f"{uuid.uuid4().hex}.tmp"
        try:
            temporary_path.write_bytes(hashlib.sha256(source_digest + payload).digest() + payload)
            temporary_path.replace(directory / filename)
        except OSError as error:
            with suppress(OSError):
                temporary_path.unlink()
            if self.write_error is None:
                logging.getLogger(__name__).warning(
                    f"nsc: cannot write the kernel cache in {directory} ({error.strerror}), so "
                    "the next start compiles again; free disk space, or set NUMBA_CACHE_DIR to "
                    "a writable directory"
                )
            self.write_error = error


def _is_writable(directory: Path) -> bool:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


@cache
def get_cache_store() -> CacheStore:
    """Return the process's store: the candidate directories, up to the first writable one."""
    installation_id = hashlib.sha256(bytes(PACKAGE_DIRECTORY)).hexdigest()[:12]
    user_directory = Path(AppDirs(appname="numba", appauthor=False).user_cache_dir)
    candidates = [PACKAGE_DIRECTORY / "__pycache__", user_directory / f"nsc_{installation_id}"]
    if config.CACHE_DIR:
        candidates.insert(0, Path(config.CACHE_DIR).absolute() / "nsc")
    directories = []
    for directory in candidates:
        directories.append(directory)
        if _is_writable(directory):
            break
    return CacheStore(directories)


class KernelCache(NullCache):
    """The cache of one function, with the interface that a Numba dispatcher calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        # At import, so that the digest is of the loaded source even if the files change later.
        self._source_digest = compute_source_digest(function.__module__)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached result for `signature`, or None. The host's code has priority."""
        target_context.refresh()
        store, host = get_cache_store(), target_context.codegen().magic_tuple()
        portable = (host[0], PORTABLE_CPU, "")
        for target in (host, portable) if store.accepts_portable else (host,):
            if payload := store.read_entry(self._make_filename(signature, target), self._digest):
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals or not all(loop.can_cache for loop in result.lifted):
            raise TypeError(f"{self._name} embeds addresses of this process, so cannot be cached")
        filename = self._make_filename(signature, result.codegen.magic_tuple())
        get_cache_store().write_entry(filename, self._digest, serialize.dumps(result._reduce()))

    @property
    def _digest(self) -> bytes:
        """What invalidates an entry. Its replacement has the same name, so none accumulate."""
        versions = (numba.__version__, llvmlite.__version__, np.__version__)
        return self._source_digest + repr(versions).encode()

    def _make_filename(self, signature: Any, target: tuple[str, str, str]) -> str:
        """`target` is the LLVM triple, the CPU name and the CPU features."""
        argument_types = [str(type_) for type_ in sigutils.normalize_signature(signature)[0]]
        variant = (argument_types, target, config.BOUNDSCHECK, config.OPT, sys.abiflags)
        variant_id = hashlib.sha256(repr(variant).encode()).hexdigest()[:16]
        return f"{self._name}-{variant_id}.{sys.implementation.cache_tag}.nbc"
