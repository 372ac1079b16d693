"""The node_models kernels for `nsc precompile`."""

import numpy as np
import torch

from .ode.hides import HiDeS
from .ode.rollout import unroll_field
from .policy.module_policy import POINT_BOX
from .policy.sectors import find_nearest_by_sector
from .settings import Solver


def compile_kernels() -> None:
    """Compile the native solver step, its gradient, and the reduction of points to sectors."""
    field, solver = HiDeS(order=2, dim=1), Solver(method="rk4", step=0.01)
    unroll_field(field, torch.zeros(1, 2, 1), torch.zeros(1, 1, 0), solver).sum().backward()
    find_nearest_by_sector(np.zeros((1, 2)), POINT_BOX, 1, 1.0)
