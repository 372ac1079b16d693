"""The robots' slot positions in a formation around the target."""

import numpy as np

from node_safety_controller.array_types import Array

from ..policy.parameters import PolicyParameters

MIN_RADIUS = 1.6  # m
MIN_SPACING = 1.2  # m between adjacent slots


def compute_ring_offsets(slot_count: int, radius: float | None = None) -> Array:
    """Return offsets from the target in m, evenly spaced counterclockwise from behind it (-x)."""
    if radius is None:
        radius = max(MIN_RADIUS, slot_count * MIN_SPACING / (2 * np.pi))
    angles = np.pi + 2 * np.pi * np.arange(slot_count) / slot_count
    return radius * np.column_stack((np.cos(angles), np.sin(angles)))


def compute_slot_offsets(parameters: PolicyParameters) -> Array:
    """Return the offsets from the target in m of the robots that one policy hosts."""
    offsets = compute_ring_offsets(
        parameters.slots or parameters.robot_count, parameters.slot_radius
    )
    return offsets[parameters.slot : parameters.slot + parameters.robot_count]
