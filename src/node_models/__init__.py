"""Neural ODEs, their training and checkpoints, and the policies built on them."""

from typing import TYPE_CHECKING, Any

from node_safety_controller.lazy_exports import import_export

if TYPE_CHECKING:
    from .chaser.policy import ChasePolicy, load_policy
    from .driver.policy import DrivePolicy, load_driver
    from .forecaster.online_forecaster import Forecast, load_forecaster
    from .ode.hides import HiDeS
    from .ode.iteration import Iteration
    from .ode.solvers import integrate
    from .policy.module_policy import ModulePolicy

__all__ = [
    "ChasePolicy",
    "DrivePolicy",
    "Forecast",
    "HiDeS",
    "Iteration",
    "ModulePolicy",
    "integrate",
    "load_driver",
    "load_forecaster",
    "load_policy",
]

_MODULES_BY_EXPORT = {
    "HiDeS": "ode.hides",
    "integrate": "ode.solvers",
    "Iteration": "ode.iteration",
    "Forecast": "forecaster.online_forecaster",
    "load_forecaster": "forecaster.online_forecaster",
    "ModulePolicy": "policy.module_policy",
    "ChasePolicy": "chaser.policy",
    "load_policy": "chaser.policy",
    "DrivePolicy": "driver.policy",
    "load_driver": "driver.policy",
}


def __getattr__(name: str) -> Any:  # defers importing torch until first use
    return import_export(__name__, _MODULES_BY_EXPORT, name)
