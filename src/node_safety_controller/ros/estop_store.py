"""Storage of an engaged e-stop, so that it holds across a restart of the node."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from ..config.file_loader import resolve_path
from ..config.parameters import Config
from .host_identity import get_network_scope


def get_state_path(config: Config, node_name: str, topic: str, domain_id: int) -> Path | None:
    """Return the state file of the node that subscribes to `topic`, or None if it has none."""
    scope = [node_name, topic, domain_id, config.shadow, config.use_sim_time]
    if config.state_directory:
        directory = resolve_path(Path(), config.state_directory)
    elif config.shadow or config.use_sim_time:  # the next simulation or replay is a new world
        return None
    else:
        state_home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        directory = resolve_path(Path(), state_home) / "nsc"
        scope.append(get_network_scope())
    return directory / f"estop-{hashlib.sha256(repr(scope).encode()).hexdigest()[:16]}.json"


def read_state(path: Path) -> Any:
    """Return the stored state: None if there is none, and {} if it is unreadable."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise PermissionError)
        return None
    try:
        return json.loads(path.read_bytes()) or {}
    except (OSError, ValueError):
        return {}


def write_state(path: Path, state: Any) -> None:
    """Replace the stored state atomically, or delete it if `state` is None. Raises OSError."""
    if state is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(json.dumps(state))
    temporary_path.replace(path)
