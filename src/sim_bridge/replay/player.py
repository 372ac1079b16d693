"""Playback of bag messages into a safety filter, on the tick schedule of the filter node."""

import math
import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from node_safety_controller.adapters.message_router import MessageRouter
from node_safety_controller.adapters.messages import parse_discs, parse_pose, parse_twist
from node_safety_controller.adapters.tick_scheduler import LatestCommand, TickScheduler
from node_safety_controller.array_types import ZERO, Array
from node_safety_controller.bags.typestore import ODOMETRY, create_message_factory
from node_safety_controller.config.parameters import Config
from node_safety_controller.filter import SafetyFilter
from node_safety_controller.model.disc_columns import RADIUS, X, Y
from node_safety_controller.model.geometry import Shape
from node_safety_controller.perception.discs import compute_min_clearance, transform_discs
from node_safety_controller.perception.input_monitor import to_finite_triple
from node_safety_controller.result import Status, TickRecord

from ..report.animation import AnimationRecorder, get_sector_count, select_nearest_points
from ..report.event_log import EventLog
from .bag_info import NOMINAL_ROLE, SENT_ROLE, BagInfo
from .bag_warnings import BagWarnings

if TYPE_CHECKING:
    from .mcap_writer import McapWriter
    from .policy_adapters import PolicyAdapter

STARTUP_DURATION = 1.0  # s in which missing first readings are not a fault
MAX_MESSAGE_GAP = 10.0  # s without any message; the remainder of a longer gap is skipped
COMMAND_TOLERANCE = 0.001  # m/s, rad/s or rad
MAX_DISCS = 64  # listed obstacles and peers per animation frame


class Player:
    """An open-loop replay: each tick starts from the recorded state, not from earlier outputs."""

    def __init__(
        self,
        config: Config,
        bag_info: BagInfo,
        policy: "PolicyAdapter | None",
        mcap_writer: "McapWriter | None",
    ) -> None:
        self._config = config = config.model_copy(update={"shadow": False})
        self._bag_info, self._policy, self._mcap_writer = bag_info, policy, mcap_writer
        self._safety_filter, self._footprint = SafetyFilter(config), Shape.from_robot(config.robot)
        self._router = MessageRouter(self._safety_filter)
        self._router.tf_buffer = bag_info.tf_buffer
        self._scheduler = TickScheduler(config, self._tick)
        self._nominal_command = self._scheduler.nominal_command
        self._recorded_command = LatestCommand(config.command_timeout)
        self._stationary_odometry = (
            None if "odom" in bag_info.topics else _create_stationary_odometry(bag_info)
        )
        self._pending_inputs = {"odom", *config.sources}
        self._timer_start = self._now = math.nan  # s; `_now` is the time of the latest message
        self._timer_count = 0  # timer periods since `_timer_start`
        self._time_offset = 0.0  # s; bag time minus report time
        self._last_tick: TickRecord | None = None
        self._pose = ZERO
        self.event_log = EventLog(1)
        self.animation = AnimationRecorder(self.event_log, [config])
        self.message_counts: Counter[str] = Counter()  # messages, by role
        # Recorded commands, and those that the replayed filter reproduced.
        self.compared_count = self.agreed_count = 0
        self.warnings = BagWarnings()

    @property
    def duration(self) -> float:
        return self._now - self._time_offset

    def handle_message(self, role: str, t: float, message: Any) -> None:
        is_transform = role in ("tf", "tf_static")
        if t != self._now and not (is_transform and math.isnan(self._now)):  # TF can be much older
            self._advance_to(t)
        self.message_counts[role] += 1
        if is_transform:
            stamped = not self._bag_info.unstamped_inputs  # else TF may use either clock
            self._router.tf_buffer.update(message.transforms, t if role == "tf" else None, stamped)
        elif role == "estop":
            self._safety_filter.estop = message.data
        elif role == SENT_ROLE:
            self._scheduler.run_pending_tick(self._now)
            self._recorded_command.handle_message(t, message)
            self._compare_commands()
        elif role == NOMINAL_ROLE:
            if not self._policy:
                # `_advance_to` runs its tick, after all readings with the same time.
                self._scheduler.handle_command(t, message)
        else:
            if self._stationary_odometry:
                self._handle_reading("odom", t, self._stationary_odometry)
            self._handle_reading(role, t, message)

    def finish(self) -> None:
        self._advance_to(self._now + 1e-6)

    def _handle_reading(self, role: str, t: float, message: Any) -> None:
        source, unstamped_inputs = self._config.blocks.get(role), self._bag_info.unstamped_inputs
        if source or role == "odom":
            if source and source.type == "peers" and role not in self._router.own_ids:
                self._identify_own_peer_id(role, message)
            elif role == "odom":
                self.warnings.record_odometry(message)
            self._router.handle_message(role, t, message, role not in unstamped_inputs)
            if self._router.latest_odometry is not None:
                self._pending_inputs.discard(role)
            if self._mcap_writer:
                self._mcap_writer.write_reading(role, t, message, self._router.latest_odometry)
        if self._policy:
            self._policy.handle_message(
                role, t, message, (role if source else "odom") not in unstamped_inputs
            )

    def _identify_own_peer_id(self, role: str, cloud: Any) -> None:
        """Identify the recorded robot in the peer `cloud` as the disc at its own position."""
        odom = self._router.latest_odometry
        if (
            odom is None
            or (to_odom := self._router.lookup_odom_transform(cloud.header.frame_id)) is None
        ):
            return
        with suppress(ValueError):  # the filter reports the malformed cloud
            discs, ids = parse_discs(cloud)
            if ids:
                offsets = transform_discs(discs, to_odom)[:, :2] - parse_pose(odom.pose.pose)[:2]
                distances = np.hypot(*offsets.T)
                if distances.min() < self._config.robot.outer_radius:
                    self._router.own_ids[role] = ids[int(distances.argmin())]

    def _advance_to(self, t: float) -> None:
        """Run the ticks that are due before `t`."""
        self._scheduler.run_pending_tick(self._now)
        period, gap = 1.0 / self._config.rate, t - self._now
        end_time = self._now + (0.0 if gap < 0.0 else min(gap, MAX_MESSAGE_GAP))
        while (timer_time := self._timer_start + self._timer_count * period) < end_time - 1e-6:
            self._timer_count += 1
            self._on_timer(max(timer_time, self._now))
        if not -period < gap <= MAX_MESSAGE_GAP:
            self._time_offset += t if math.isnan(gap) else t - end_time
            self.warnings.clock_jump_count += not math.isnan(gap)
            self._timer_start, self._timer_count = t, 0
        self._now = t

    def _on_timer(self, t: float) -> None:
        nominal_command, odom = self._nominal_command, self._router.latest_odometry
        if self._policy:
            nominal_command.twist, nominal_command.steer = self._policy.compute_command(t)
            if self._policy.reason and not self._pending_inputs:
                self.warnings.policy_stop_counts[self._policy.reason] += 1
            self._tick(t)
        elif NOMINAL_ROLE in self._bag_info.topics:
            self._scheduler.handle_timer(t)
        else:
            nominal_command.twist = None if odom is None else parse_twist(odom.twist)
            self._tick(t)

    def _tick(self, t: float) -> None:
        elapsed = t - self._time_offset
        if self._pending_inputs and elapsed < STARTUP_DURATION:
            return
        if self._stationary_odometry:
            self._router.handle_message("odom", t, self._stationary_odometry)
        self._recorded_command.expire(t)
        self._safety_filter.overrule(self._recorded_command.twist, self._recorded_command.steer)
        start_time = time.perf_counter()
        result = self._safety_filter.step(
            t, self._nominal_command.twist, steer=self._nominal_command.steer
        )
        self._last_tick = tick = TickRecord(
            elapsed, self._nominal_command.twist, result, time.perf_counter() - start_time
        )
        self.event_log.record_tick(0, tick)
        clearance, odom = result.clearance, self._router.latest_odometry
        # The filter computed no clearance, but the robot may be moving.
        if result.status is Status.NO_WISH:
            self.warnings.record_missing_command(odom)
            pose, discs = parse_pose(odom.pose.pose), self._safety_filter.surroundings()
            clearance = compute_min_clearance(pose, discs, self._footprint)
        self.animation.record_clearance(elapsed, clearance)
        if self._mcap_writer:
            self._mcap_writer.write_tick(t, tick, self._nominal_command.steer, odom)
            if self.animation.is_frame_due(elapsed):
                self._record_frame(elapsed)

    def _compare_commands(self) -> None:
        last_tick, recorded_twist = self._last_tick, to_finite_triple(self._recorded_command.twist)
        if last_tick and recorded_twist:
            filtered_twist = last_tick.result.command
            max_difference = max(
                abs(a - b) for a, b in zip(filtered_twist, recorded_twist, strict=True)
            )
            if self._recorded_command.steer is not None:  # a steering command has no yaw rate
                max_difference = max(
                    abs(filtered_twist[0] - recorded_twist[0]),
                    abs(last_tick.result.steer - self._recorded_command.steer),
                )
            self.compared_count += 1
            self.agreed_count += max_difference <= COMMAND_TOLERANCE

    def _record_frame(self, elapsed: float) -> None:
        if self._router.latest_odometry is not None:
            self._pose = (
                to_finite_triple(parse_pose(self._router.latest_odometry.pose.pose)) or self._pose
            )
        obstacles = self._safety_filter.surroundings()
        discs = obstacles[obstacles[:, RADIUS] > 0.0]
        discs = discs[np.argsort(np.hypot(*(discs[:, :2] - self._pose[:2]).T))[:MAX_DISCS]]

        def select_points() -> Array:
            return select_nearest_points(
                obstacles[obstacles[:, RADIUS] == 0.0], self._pose, get_sector_count(1)
            )

        scene = {"discs": discs[:, (X, Y, RADIUS)].round(2).tolist()}
        self.animation.record_frame(elapsed, np.array([self._pose]), scene, select_points)


def _create_stationary_odometry(bag_info: BagInfo) -> Any:
    odom = create_message_factory(ODOMETRY[0])(child_frame_id=bag_info.base_frame)
    odom.header.frame_id, odom.pose.pose.orientation.w = bag_info.odom_frame, 1.0
    return odom
