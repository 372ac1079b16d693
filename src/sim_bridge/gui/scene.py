"""Conversion of a simulation to primitive shapes, for RViz and the PyBullet viewer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from node_safety_controller.adapters.marker_types import CUBE, CYLINDER, SPHERE

from ..engine.simulation import Simulation
from ..physics.actuators import rotate_vectors
from ..scenario.world_layout import HEIGHT

GRAY, BROWN = (0.5, 0.5, 0.55, 1.0), (0.6, 0.45, 0.3, 1.0)
BLUE, ORANGE = (0.2, 0.45, 0.9, 1.0), (1.0, 0.5, 0.1, 1.0)


class Solid(NamedTuple):
    group: str
    shape: int  # a Marker's type
    pose: Sequence[float]  # x, y and optionally yaw
    size: Sequence[float]
    rgba: Sequence[float]


def collect_solids(sim: Simulation) -> list[Solid]:
    """Return the solids to draw. Transient ones are last, so the others keep their indices."""
    solids, layout = [], sim.layout
    for index, pose in enumerate(sim.poses):
        body = layout.get_body(index)
        low, high = body.outline.min(axis=0) - body.padding, body.outline.max(axis=0) + body.padding
        center = pose + rotate_vectors(np.append((low + high) / 2, 0.0)[None], pose[2:])[0]
        shape, size = CYLINDER if body.padding else CUBE, (*(high - low).tolist(), HEIGHT / 2)
        solids.append(Solid("robots", shape, center.tolist(), size, BLUE))
    if (target := sim.task.get_target(sim.time)) is not None:
        solids.append(Solid("target", SPHERE, target.tolist(), (0.3, 0.3, 0.3), ORANGE))
    for position in sim.task.get_goal_positions(sim.time).tolist():
        solids.append(Solid("slots", CYLINDER, position, (0.1, 0.1, 0.01), ORANGE))
    for box in layout.get_boxes(sim.time).tolist():
        solids.append(Solid("boxes", CUBE, box[:3], (*box[3:], HEIGHT), BROWN))
    for x, y, _, _, radius in layout.get_discs(sim.time).tolist():
        solids.append(Solid("posts", CYLINDER, (x, y), (2 * radius, 2 * radius, HEIGHT), GRAY))
    return solids
