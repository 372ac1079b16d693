"""Gradients and path minima of zones and user barriers, for the CBF QP."""

import numpy as np

from ..array_types import Array, Triple
from ..jit.stages import internal_stage
from ..model.barriers import BarrierSet, evaluate_barriers
from ..safety.barrier_check import compute_min_barrier_values
from .contacts import BEARING_SINE, CLEARANCE, CONTACT_COLUMNS

DIFFERENCE_STEP = 1e-4  # m and rad, for central differences
DIFFERENCE_POSES = np.vstack(
    (np.zeros(3), DIFFERENCE_STEP * np.eye(3), -DIFFERENCE_STEP * np.eye(3))
)


@internal_stage
def compute_barrier_contacts(barriers: BarrierSet, pose: Triple) -> Array:
    """Return one contact per barrier, with (ax, ay, aw) = -dh/d(body pose) at `pose`."""
    h = evaluate_barriers(barriers, pose, DIFFERENCE_POSES.copy())
    contacts = np.zeros((barriers.barrier_count, CONTACT_COLUMNS))
    for i in range(barriers.barrier_count):
        for axis in range(3):
            contacts[i, axis] = (h[i, 4 + axis] - h[i, 1 + axis]) / (2 * DIFFERENCE_STEP)
        contacts[i, CLEARANCE], contacts[i, BEARING_SINE] = h[i, 0], contacts[i, 1]
    return contacts


@internal_stage
def compute_min_barrier_value(barriers: BarrierSet, frame: Triple, poses: Array) -> float:
    """Return the least h in m of any barrier over `poses`, which are in `frame`."""
    return float(compute_min_barrier_values(barriers, frame, poses).min())
