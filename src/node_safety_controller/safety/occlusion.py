"""The checks that a stopping path enters neither occluded space nor unobserved floor."""

import math

import numpy as np

from ..array_types import Array, Triple
from ..jit.arrays import set_row
from ..jit.struct import Struct
from ..model.angles import norm
from ..model.geometry import Shape
from ..model.kinematics import Limits, compute_braking_time, controls_to_twist, integrate_pose
from ..perception.beams import get_adjacent_beams, project_onto_beams
from ..perception.observed_floor import ObservedFloor
from ..perception.obstacle_sources import SourceSnapshot

PROBE_COUNT = 8  # directions in which the body's outermost point is tested
PROBE_DIRECTIONS = np.exp(1j * math.tau * np.arange(PROBE_COUNT) / PROBE_COUNT)[:, None].view(float)
PATH_FRACTIONS = (0.5, 1.0)  # of the stopping path
MIN_STOP_DISTANCE = 0.05  # m; shorter stops always pass, so the robot can creep around a corner
MIN_LEADING_COSINE = 0.5  # between the velocity and a probe's direction, for the probe to lead


class OcclusionCheck(Struct):
    scans: list[SourceSnapshot]
    floors: list[ObservedFloor]  # of all range sensors
    probes: Array  # points on the body's boundary, in the body frame

    def __init__(self, body: Shape) -> None:
        self.probes = np.empty((PROBE_COUNT, 2))
        for k in range(PROBE_COUNT):
            cos, sin, max_projection = PROBE_DIRECTIONS[k, 0], PROBE_DIRECTIONS[k, 1], -math.inf
            for i in range(len(body.outline)):
                x, y = body.outline[i, 0], body.outline[i, 1]
                if cos * x + sin * y > max_projection:
                    max_projection = cos * x + sin * y
                    set_row(self.probes, k, (x + body.padding * cos, y + body.padding * sin))

    def is_stop_occluded(
        self, pose: Triple, command: Triple, hold_time: float, limits: Limits
    ) -> bool:
        """Return whether a stopping path point is behind a return, and visible in no scan."""
        twist = controls_to_twist(command, limits)
        # The time that the same arc takes at constant speed.
        duration = hold_time + 0.5 * compute_braking_time(command, limits)
        if norm(twist[0], twist[1]) * duration < MIN_STOP_DISTANCE or not len(self.scans):
            return False
        points = self._place_probes(pose, twist, duration, (0.0, 0.0))
        occluded_mask = visible_mask = 0  # one bit per point
        for scan in self.scans:
            if not len(scan.discs):
                continue
            beam_indices, ranges = project_onto_beams(points, scan.sensor_pose, scan.free_space)
            free_ranges, (_, _, _, range_max), _ = scan.free_space
            for i in range(len(points)):
                if beam_indices[i] >= 0.0:
                    first_beam, second_beam = get_adjacent_beams(beam_indices[i], len(free_ranges))
                    free_range = max(free_ranges[first_beam], free_ranges[second_beam])
                    visible_mask |= (ranges[i] <= free_range) << i
                    occluded_mask |= (0.0 < free_range < min(ranges[i], range_max)) << i
        return occluded_mask & ~visible_mask != 0

    def is_stop_unobserved(
        self, pose: Triple, command: Triple, hold_time: float, limits: Limits
    ) -> bool:
        """Return whether the body's leading side stops on floor that no range sensor has observed.

        It is false if no range sensor has reported, as for a robot that is told its obstacles.
        """
        twist, view_count = controls_to_twist(command, limits), 0
        for floor in self.floors:
            view_count += floor.view_count
        speed = norm(twist[0], twist[1])
        if not (view_count and speed):
            return False
        duration = hold_time + 0.5 * compute_braking_time(command, limits)
        dx, dy = twist[0] / speed, twist[1] / speed
        # The offset keeps a creeping robot's probes off its own outline.
        offset = MIN_STOP_DISTANCE * dx, MIN_STOP_DISTANCE * dy
        points = self._place_probes(pose, twist, duration, offset)
        for i in range(len(points)):
            k = i % PROBE_COUNT
            is_covered = (
                PROBE_DIRECTIONS[k, 0] * dx + PROBE_DIRECTIONS[k, 1] * dy < MIN_LEADING_COSINE
            )
            for floor in self.floors:
                is_covered = is_covered or floor.contains(points[i, 0], points[i, 1])
            if not is_covered:
                return True
        return False

    def _place_probes(
        self, pose: Triple, twist: Triple, duration: float, offset: tuple[float, float]
    ) -> Array:
        """Return the probes plus `offset` in odom, at each of PATH_FRACTIONS of `duration`."""
        probes, points = self.probes, np.empty((len(PATH_FRACTIONS) * PROBE_COUNT, 2))
        for j in range(len(PATH_FRACTIONS)):
            x, y, yaw = integrate_pose(pose, twist, PATH_FRACTIONS[j] * duration)
            cos, sin = math.cos(yaw), math.sin(yaw)
            for k in range(PROBE_COUNT):
                dx, dy = probes[k, 0] + offset[0], probes[k, 1] + offset[1]
                point = x + cos * dx - sin * dy, y + sin * dx + cos * dy
                set_row(points, j * PROBE_COUNT + k, point)
        return points
