"""Visualization markers for one tick, for either a ROS publisher or a bag."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..array_types import ZERO, Triple
from ..config.parameters import Config
from ..model.kinematics import integrate_pose
from ..perception.input_monitor import to_finite_triple
from ..result import TickRecord
from .marker_types import ADD, DELETE, LINE_STRIP, SPHERE, TEXT
from .messages import parse_pose, set_pose

GREEN, AMBER, RED = (0.2, 0.7, 0.4, 1.0), (1.0, 0.6, 0.1, 1.0), (0.9, 0.2, 0.2, 1.0)
GRAY, BLUE = (0.6, 0.6, 0.6, 1.0), (0.1, 0.4, 1.0, 1.0)
ARC_DURATION = 1.0  # s for which the nominal and filtered commands are integrated for display


class MarkerBuilder(NamedTuple):
    """A builder of markers from the factories of the Marker and Point message types."""

    new_marker: Callable[..., Any]
    new_point: Callable[..., Any]

    def create_marker(
        self,
        frame: str,
        name: str,
        index: int,
        marker_type: int,
        pose: Sequence[float],
        size: Sequence[float],
        rgba: Sequence[float],
    ) -> Any:
        """Create a marker at `pose` (x, y[, yaw]) with its bottom face at z = 0. `size` is in m."""
        marker = self.new_marker(ns=name, id=index, type=marker_type)
        marker.header.frame_id = frame
        set_pose(marker.pose, *pose)
        marker.scale.x, marker.scale.y, marker.scale.z = size
        marker.pose.position.z = size[2] / 2
        marker.color.r, marker.color.g, marker.color.b, marker.color.a = rgba
        return marker

    def create_line(
        self, frame: str, name: str, index: int, pose: Triple, points: Any, color: Any
    ) -> Any:
        marker = self.create_marker(frame, name, index, LINE_STRIP, pose, (0.02, 0.0, 0.0), color)
        marker.points = [self.new_point(x=x, y=y, z=0.02) for x, y in points]
        return marker

    def create_tick_markers(self, config: Config, odom: Any, tick: TickRecord) -> list[Any]:
        frame, pose, robot = odom.header.frame_id, parse_pose(odom.pose.pose), config.robot
        if not math.isfinite(sum(pose)):
            return []
        result, status = tick.result, tick.result.status
        status_color = RED if status.is_stop else AMBER if status.is_intervention else GREEN
        angles, radius = [k * math.tau / 24 for k in range(24)], robot.outer_radius
        vertices = robot.footprint or [(radius * math.cos(a), radius * math.sin(a)) for a in angles]
        markers = [
            self.create_line(frame, "footprint", 0, pose, [*vertices, vertices[0]], status_color)
        ]
        for name, command, color in (
            ("wish", tick.nominal_command, GRAY),
            ("command", result.command, BLUE),
        ):
            twist = to_finite_triple(command) or ZERO
            arc = [integrate_pose(ZERO, twist, ARC_DURATION * k / 10)[:2] for k in range(11)]
            markers.append(self.create_line(frame, name, 0, pose, arc, color))

        point = result.limiter.point if result.limiter else None
        markers.append(
            self.create_marker(frame, "limiter", 0, SPHERE, point or ZERO, (0.12,) * 3, RED)
        )
        markers[-1].action = ADD if point else DELETE
        label = self.create_marker(frame, "status", 0, TEXT, pose, (0.0, 0.0, 0.15), status_color)
        label.text = result.reason or f"{status.value}, {result.clearance:.2f} m clear"
        label.pose.position.z = 0.7
        markers.append(label)
        for i, zone in enumerate(filter(None, (config.keep_in, *config.keep_out))):
            outline = [*zone, zone[0]]
            markers.append(
                self.create_line(config.zone_frame or frame, "zones", i, ZERO, outline, RED)
            )
        return markers
