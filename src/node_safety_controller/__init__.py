"""A barrier-function safety filter for mobile robots. Imports no ROS, torch or PyBullet."""

from typing import TYPE_CHECKING, Any

from .lazy_exports import import_export

if TYPE_CHECKING:
    from .config.parameters import Config, load_config
    from .errors import InputError
    from .filter import SafetyFilter
    from .fleet import Fleet
    from .result import Result, Status

__all__ = ["Config", "Fleet", "InputError", "Result", "SafetyFilter", "Status", "load_config"]

# Loaded on use, so that `nsc --help` does not wait for Numba.
_MODULES_BY_EXPORT = {
    "Config": "config.parameters",
    "load_config": "config.parameters",
    "InputError": "errors",
    "SafetyFilter": "filter",
    "Fleet": "fleet",
    "Result": "result",
    "Status": "result",
}


def __getattr__(name: str) -> Any:
    return import_export(__name__, _MODULES_BY_EXPORT, name)
