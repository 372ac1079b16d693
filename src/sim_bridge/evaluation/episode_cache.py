"""On-disk cache of completed episodes, from which a sweep resumes."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

EPISODE_CACHE_FILE = "episodes.jsonl"


def get_default_cache_path(variant_keys: Iterable[str]) -> Path:
    """Return the cache file path for a sweep that has no output directory."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return (
        cache_directory
        / "nsc"
        / f"{hashlib.sha256(''.join(variant_keys).encode()).hexdigest()[:24]}.jsonl"
    )


def _compute_checksum(entry: Any) -> str:
    return hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:12]


class EpisodeCache:
    """A JSON Lines file with one entry per episode.

    A truncated or modified entry is ignored, so its episode runs again.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.rows: dict[tuple[str, int], dict[str, Any]] = {}  # by (variant key, seed)
        if path and os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise PermissionError)
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError, RecursionError):
                    entry = json.loads(line)
                    if entry["checksum"] == _compute_checksum([entry["variant"], entry["result"]]):
                        self.rows[entry["variant"], entry["result"]["seed"]] = entry["result"]

    def add(self, variant_key: str, row: dict[str, Any]) -> None:
        self.rows[variant_key, row["seed"]] = row
        if not self._path:
            return
        line = json.dumps(
            {
                "variant": variant_key,
                "result": row,
                "checksum": _compute_checksum([variant_key, row]),
            }
        )
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as stream:
                stream.seek(max(stream.tell() - 1, 0))
                is_truncated = stream.read(1) not in (b"", b"\n")
                stream.write(b"\n" * is_truncated + line.encode() + b"\n")
        except OSError as error:
            print(
                f"nsc: {self._path}: {error.strerror}; this sweep will not be resumable",
                file=sys.stderr,
            )
            self._path = None

    def discard(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
