"""The compiled state of one robot's filter."""

import math
from typing import NamedTuple

from ..array_types import Triple
from ..cbf.controller import CbfController
from ..guidance.behavior_selector import BehaviorSelector
from ..jit.struct import Struct
from ..model.kinematics import (
    Limits,
    clamp_velocity,
    compute_relative_pose,
    controls_to_twist,
    is_finite,
)
from ..model.state import ConstraintType, StatusCode
from ..peers.registry import compute_age_bounds
from ..peers.separation import StoppingLimits, adjust_stopping_limits, create_announcement
from ..perception.input_monitor import InputMonitor
from ..perception.observed_floor import ObservedFloor
from ..perception.obstacle_sources import SourceKind, SourceSnapshot
from ..perception.odometry import OdometryBuffer
from ..perception.scan import ScanProcessor
from ..safety.response_monitor import ResponseMonitor
from ..safety.verifier import CommandVerifier
from .command_history import CommandHistory


class TickSettings(NamedTuple):
    period: float  # s
    min_delay: float  # s
    delay: float  # s
    sensing_radius: float  # m within which dynamic obstacles are considered
    shadow: bool
    allow_evasion: bool
    stopping_limits: StoppingLimits


class TickOutput(NamedTuple):
    """The result of a tick. Its enums are plain integers, which Python receives faster."""

    command: Triple  # (vx, vy, wz)
    steer: float  # rad
    status: int  # a StatusCode
    clearance: float  # m
    constraint_type: int  # a ConstraintType; an obstacle is reported as the INPUT that it came from
    constraint_index: int
    point: tuple[float, float]  # of that obstacle, in odom; else NaN


IDLE_OUTPUT = TickOutput(
    (0.0, 0.0, 0.0),
    0.0,
    StatusCode.NO_WISH.value,
    math.nan,
    ConstraintType.NONE.value,
    0,
    (math.nan, math.nan),
)


class FilterState(Struct):
    settings: TickSettings
    limits: Limits
    odometry: OdometryBuffer
    inputs: list[InputMonitor]  # in fault-checking order
    snapshots: list[SourceSnapshot]  # in obstacle-collection order
    scans: list[ScanProcessor]
    history: CommandHistory
    guidance: BehaviorSelector
    controller: CbfController
    verifier: CommandVerifier
    response_monitor: ResponseMonitor
    estop: bool
    steer: float  # rad, the steering angle of the last command
    sent_twist: Triple  # the last command
    nominal_speed: float  # m/s, at the last tick
    position_stddev: float  # m, in the shared frame
    output: TickOutput  # of the last tick

    def __init__(
        self,
        settings: TickSettings,
        odometry: OdometryBuffer,
        guidance: BehaviorSelector,
        controller: CbfController,
    ) -> None:
        self.settings, self.odometry, self.guidance = settings, odometry, guidance
        self.controller, self.verifier = controller, controller.verifier
        self.limits, self.output = controller.limits, IDLE_OUTPUT
        self.history = CommandHistory(odometry.history_duration + settings.delay)
        self.response_monitor = ResponseMonitor(self.limits, settings.delay)
        self.inputs.append(odometry.monitor)

    def add_source(self, snapshot: SourceSnapshot) -> None:
        """Check the input of `snapshot` for faults at each tick, and avoid its obstacles."""
        self.inputs.append(snapshot.monitor)
        self.add_snapshot(snapshot)

    def add_snapshot(self, snapshot: SourceSnapshot) -> None:
        """Avoid the obstacles of `snapshot`. The snapshots stay sorted by their kind."""
        self.snapshots.append(snapshot)
        for i in range(len(self.snapshots) - 1, 0, -1):
            if self.snapshots[i - 1].kind > snapshot.kind:
                self.snapshots[i - 1], self.snapshots[i] = snapshot, self.snapshots[i - 1]

    def add_scan(self, processor: ScanProcessor) -> int:
        """Integrate the scans of `processor` at each tick. Return its index in `scans`."""
        self.scans.append(processor)
        self.verifier.occlusion.scans.append(processor.memory.snapshot)
        return len(self.scans) - 1

    def add_observed_floor(self, floor: ObservedFloor) -> None:
        self.verifier.occlusion.floors.append(floor)

    def set_estop(self, estop: bool) -> None:
        self.estop = estop

    def override_last_command(self, sent_twist: Triple, steer: float) -> None:
        if not is_finite(sent_twist):
            self.history.series.count = 0
            return
        controls = clamp_velocity(self.convert_to_controls(sent_twist, steer), self.limits)
        self.history.replace_last_command(controls)
        self.store_sent_controls(controls)

    def set_position_stddev(self, position_stddev: float) -> None:
        self.position_stddev = position_stddev

    def get_stopping_limits(self, reaction_time: float) -> StoppingLimits:
        """Return the stopping limits for `reaction_time` in s and the current position error."""
        limits = self.settings.stopping_limits
        return adjust_stopping_limits(limits, reaction_time, self.position_stddev)

    def get_announcement(self, t: float, frame: Triple) -> tuple[bool, tuple[float, ...]]:
        """Return whether odometry is valid and fresh, and the announcement row in `frame`."""
        monitor, (_, pose, twist) = self.odometry.monitor, self.odometry.get_latest_sample()
        is_fresh = t - monitor.receive_time <= monitor.timeout
        max_age, max_round_trip = -math.inf, 0.0
        for snapshot in self.snapshots:
            if snapshot.kind == SourceKind.PEERS and len(snapshot.discs):
                age, round_trip = compute_age_bounds(snapshot.discs, t)
                max_age, max_round_trip = max(max_age, age), max(max_round_trip, round_trip)
        row = create_announcement(
            self.get_stopping_limits(self.settings.stopping_limits.reaction_time),
            compute_relative_pose(frame, pose),
            twist,
            self.nominal_speed,
            self.sent_twist,
            (max_age if max_age > -math.inf else 0.0, max_round_trip),
        )
        return is_fresh and not len(monitor.problem) and self.odometry.samples.count > 0, row

    def convert_to_controls(self, twist: Triple, steer: float) -> Triple:
        if self.limits.wheelbase and not math.isnan(steer):
            return twist[0], 0.0, steer
        return self.controller.twist_to_controls(twist, self.steer)

    def store_sent_controls(self, controls: Triple) -> None:
        self.sent_twist = controls_to_twist(controls, self.limits)
        self.steer = controls[2] if self.limits.wheelbase else 0.0
