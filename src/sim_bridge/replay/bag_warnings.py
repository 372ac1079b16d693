"""Warnings about anomalies found during a replay."""

import math
from collections import Counter
from typing import Any

from node_safety_controller.adapters.messages import parse_pose, parse_twist
from node_safety_controller.config.parameters import Config

MIN_MOVING_SPEED, MIN_DISPLACEMENT = 0.05, 0.1  # m/s; m


class BagWarnings:
    def __init__(self) -> None:
        self.clock_jump_count = 0  # in the bag's clock
        self.policy_stop_counts: Counter[str] = Counter()  # ticks, by stop reason
        self._uncommanded_tick_count = 0  # ticks in motion without a nominal command
        self._has_twist = self._has_moved = False
        self._origin: tuple[float, float] | None = None

    def record_odometry(self, odom: Any) -> None:
        if not self._has_twist:  # some drivers publish only the pose
            self._has_twist, position = any(parse_twist(odom.twist)), parse_pose(odom.pose.pose)[:2]
            self._origin = self._origin or position
            self._has_moved |= math.dist(self._origin, position) > MIN_DISPLACEMENT

    def record_missing_command(self, odom: Any) -> None:
        self._uncommanded_tick_count += math.hypot(*parse_twist(odom.twist)[:2]) > MIN_MOVING_SPEED

    def format_warnings(self, config: Config) -> list[str]:
        notes = []
        if self.clock_jump_count:
            notes.append(
                "the report omits the gaps caused by clock jumps in the bag: "
                f"{self.clock_jump_count}"
            )
        if self._has_moved and not self._has_twist:
            notes.append("the odometry's twist is always zero, so the robot appeared stationary")
        if self._uncommanded_tick_count > config.rate:
            notes.append(
                f"for {self._uncommanded_tick_count} ticks the robot moved with no nominal "
                f"command within command_timeout ({config.command_timeout:g} s). The filter would "
                "brake; publish nominal commands at a higher rate"
            )
        for reason, count in self.policy_stop_counts.most_common(3):
            notes.append(f"the policy commanded a stop or braking for {count} ticks: {reason}")
        return notes
