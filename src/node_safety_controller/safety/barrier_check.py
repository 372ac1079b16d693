"""The braking check's rule, applied to zones and user barriers."""

import numpy as np

from ..array_types import Array, Triple, Vector
from ..jit.arrays import set_row
from ..jit.decorators import subroutine
from ..jit.stages import internal_stage
from ..model.barriers import BarrierSet, evaluate_barriers
from .braking_check import DISTANCE_TOLERANCE, NO_VIOLATION
from .stopping_paths import POSE_X, POSE_Y, YAW


@subroutine
def compute_min_barrier_values(barriers: BarrierSet, frame: Triple, poses: Array) -> Vector:
    """Return each barrier's least h in m over `poses`, which are in `frame`."""
    path = np.empty((poses.shape[1], 3))
    for k in range(len(path)):
        set_row(path, k, (poses[POSE_X, k], poses[POSE_Y, k], poses[YAW, k]))
    h, min_values = evaluate_barriers(barriers, frame, path), np.empty(barriers.barrier_count)
    for i in range(len(h)):
        min_values[i] = h[i : i + 1].min()
    return min_values


@internal_stage
def find_violated_barrier(
    barriers: BarrierSet, frame: Triple, poses: Array, braking_poses: Array
) -> int:
    """Return the index of the first barrier that `poses` violate, or NO_VIOLATION.

    Each h must stay >= 0, or no lower than its minimum over `braking_poses`, if there are any.
    """
    min_values, bounds = compute_min_barrier_values(barriers, frame, poses), np.zeros(0)
    if braking_poses.shape[1]:
        bounds = compute_min_barrier_values(barriers, frame, braking_poses)
    for i in range(len(min_values)):
        if min_values[i] < (min(bounds[i] - DISTANCE_TOLERANCE, 0.0) if len(bounds) else 0.0):
            return i
    return NO_VIOLATION
