"""The overtake task: pass a slower lead car on the left, then return to the lane.

The planned path follows the lane and ignores the lead car.
"""

import math

import numpy as np

from node_safety_controller.array_types import Array, Triple

from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout
from .path_following import PathFollowingTask

LANE_TOLERANCE, HEADING_TOLERANCE = 0.15, 0.1  # m and rad, for the return to the lane
LANE_EXIT_GAPS, LANE_RETURN_GAPS = (1.8, 2.6), (0.4, 1.0)  # m behind and ahead of the lead car
LOOKAHEAD_DISTANCE = 1.1  # m
CLOSING_SPEED = 0.6  # m/s at zero gap, plus 1 m/s per m of gap, while the lead car blocks


class OvertakeTask(PathFollowingTask):
    def __init__(self, scenario: Scenario, layout: Layout) -> None:
        super().__init__(scenario, layout)
        assert scenario.spec.overtake is not None
        self._lane_width, self._finish_time = scenario.spec.overtake.lane, 0.0
        self._front_offset = layout.bodies[0].outline[:, 0].max() + layout.bodies[0].padding

    def _plan_path(self, pose: Array) -> Array:
        return np.array(((0.0, 0.0), self._goal))

    def _compute_gaps(self, t: float, x: float) -> tuple[float, float]:
        """Return the gaps in m from robot front to lead rear, and from lead front to robot rear."""
        lead_x, _, _, length, _ = self._layout.get_boxes(t)[-1]
        gap_behind = lead_x - length / 2 - x - self._front_offset
        return gap_behind, -gap_behind - 2 * length

    def compute_expert_control(self, t: float, pose: Triple, speed: float) -> tuple[float, float]:
        (x, y, yaw), robot = pose, self._robot
        gap_behind, gap_ahead = self._compute_gaps(t + robot.delay, x)
        _, lead_y, _, _, width = self._layout.boxes[-1]
        lane_change_fraction = min(
            np.interp(gap_behind, LANE_EXIT_GAPS, (1, 0)),
            np.interp(gap_ahead, LANE_RETURN_GAPS, (1, 0)),
        )
        bearing = math.atan2(lane_change_fraction * self._lane_width - y, LOOKAHEAD_DISTANCE) - yaw
        blocked_fraction = np.interp(abs(y - lead_y) - width, (0.0, 0.15), (1, 0)) * (
            gap_behind > 0.0
        )
        speed -= blocked_fraction * max(speed - CLOSING_SPEED - gap_behind, 0.0)
        if not robot.wheelbase or not robot.max_steer:
            return speed, 2 * speed * math.sin(bearing) / LOOKAHEAD_DISTANCE
        steer = math.atan(2 * robot.wheelbase * math.sin(bearing) / LOOKAHEAD_DISTANCE)
        return speed, min(max(steer, -robot.max_steer), robot.max_steer)

    def record_tick(self, t: float, poses: Array, errors: Array) -> None:
        x, y, yaw = poses[0].tolist()
        has_passed = self._compute_gaps(t, x)[1] > self._layout.boxes[-1, 3]
        if (
            not self.finished
            and has_passed
            and abs(y) < LANE_TOLERANCE
            and abs(yaw) < HEADING_TOLERANCE
        ):
            self._arrived, self.finished, self._finish_time = True, True, t

    def get_metrics(self) -> dict[str, float | None]:
        return {"travel_time": round(self._finish_time, 3) if self.get_success_mask()[0] else None}
