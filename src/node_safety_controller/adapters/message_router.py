"""Routing of ROS-shaped messages to a safety filter, with their frame transforms."""

import math
from collections import deque
from typing import Any

from ..array_types import ZERO, Array
from ..filter import SafetyFilter
from ..model.disc_columns import RADIUS
from ..model.kinematics import compute_relative_pose
from ..model.transforms import create_transform_matrix, flatten_transform, get_planar_pose
from ..perception.discs import transform_discs
from ..perception.input_monitor import MAX_AGE
from .base_frame import describe_unverified_base_frame, select_base_frame, transform_odometry
from .messages import (
    PEER_FIELDS,
    compute_message_age,
    parse_discs,
    parse_points,
    parse_pose,
    parse_twist,
)
from .pose_covariance import PositionUncertainty
from .tf_buffer import TransformBuffer, get_stamp

MAX_STAMP_LEAD = 0.1  # s by which a stamp may lead the clock before a skew is reported
ECHO_TOLERANCE = 1e-3  # m between an announced position and its received copy
MAX_ECHO_COUNT = 256  # announcements that may be in flight or queued
IDENTITY = create_transform_matrix(ZERO)


class MessageRouter:
    def __init__(self, safety_filter: SafetyFilter) -> None:
        self.tf_buffer = TransformBuffer()
        self.latest_odometry: Any = None  # in the base frame; names the odom and base frames
        self.frame_warnings: dict[str, str] = {}  # by parameter name
        self.own_ids: dict[str, int] = {}  # this robot's id, by peers source
        self.clock_skews: dict[str, float] = {}  # s by which stamps lead the clock, by input
        self._announced_positions: deque[tuple[float, ...]] = deque(maxlen=MAX_ECHO_COUNT)
        self._id_conflict_times: dict[str, float] = {}  # by peers source
        self._position_uncertainty = PositionUncertainty()
        self._last_receive_time = self._rewind_time = -math.inf
        self._safety_filter, origin = safety_filter, safety_filter.config.odom_origin
        self._shared_to_odom = (
            None if origin is None else create_transform_matrix(compute_relative_pose(origin, ZERO))
        )

    def handle_message(self, source: str, t: float, message: Any, stamped: bool = True) -> None:
        """Route a message of `source` (or "odom") received at `t`.

        If `stamped` is false, the header stamp is ignored.
        """
        # The clock jumped back (a bag looped), and no tick has detected the jump yet.
        if t < self._last_receive_time - 1.0 / self._safety_filter.config.rate:
            self._safety_filter.rewind(t)
            self.tf_buffer.rewind(t)
            self._rewind_time = t
        self._last_receive_time, age = t, compute_message_age(message.header, t) if stamped else 0.0
        if t - self._rewind_time < MAX_AGE < -age - self.clock_skews.get(source, 0.0):
            return  # sent before the clock jump, but delivered after the /clock message
        self.clock_skews.pop(source, None)
        if age < -MAX_STAMP_LEAD:
            self.clock_skews[source] = -age
        if source == "odom":
            self._handle_odometry(t, age, message)
        elif self.latest_odometry is not None:  # frame names are unknown before odometry
            handler = getattr(self, f"_handle_{self._safety_filter.config.get_source(source).type}")
            try:
                handler(source, t, age, message)
            except ValueError as error:
                self._safety_filter.reject_reading(t, source, str(error))

    def get_announcement(self) -> tuple[str, tuple[float, ...]] | None:
        """Return (frame, announcement) for the peers, or None while either is unknown."""
        frame = self._safety_filter.config.shared_frame or self.latest_odometry.header.frame_id
        if (to_odom := self.lookup_odom_transform(frame)) is None:
            return None
        announcement = self._safety_filter.announcement(get_planar_pose(to_odom))
        if announcement is None:
            return None
        self._announced_positions.appendleft(announcement[:2])
        return frame, announcement

    def lookup_odom_transform(self, frame: str) -> Array | None:
        """Return the 3 x 4 transform from `frame` to the odom frame, or None if none is valid."""
        try:
            return self._require_odom_transform(frame)
        except ValueError:
            return None

    def _handle_odometry(self, t: float, age: float, message: Any) -> None:
        try:
            message = self._transform_to_base_frame(message)
        except ValueError as error:
            self._safety_filter.reject_reading(t, "odom", str(error))
            return
        self.latest_odometry = message
        stddev = self._position_uncertainty.update_stddev(message.pose)
        self._safety_filter.update_odometry(
            t,
            parse_pose(message.pose.pose),
            parse_twist(message.twist),
            age=age,
            position_stddev=stddev,
        )
        if frame := self._safety_filter.config.zone_frame:
            try:
                zone_pose = get_planar_pose(self._require_odom_transform(frame))
                self.frame_warnings.pop("zone_frame", None)
            except ValueError as error:
                zone_pose, self.frame_warnings["zone_frame"] = None, str(error)
            self._safety_filter.update_zone_frame(zone_pose)

    def _transform_to_base_frame(self, odometry: Any) -> Any:
        """Return `odometry` with the base frame as its child. Raises ValueError."""
        configured_frame = self._safety_filter.config.base_frame
        child_frame = getattr(odometry, "child_frame_id", "")
        base_frame = select_base_frame(
            self.tf_buffer, configured_frame, odometry.header.frame_id, child_frame
        )
        self.frame_warnings.pop("base_frame", None)
        if warning := describe_unverified_base_frame(configured_frame, base_frame):
            self.frame_warnings["base_frame"] = warning
        if base_frame.lstrip("/") == child_frame.lstrip("/"):
            return odometry
        base_to_child = self._require_transform(
            child_frame or base_frame,
            base_frame,
            get_stamp(odometry.header),
            mount_fix="set base_frame to the odometry's child frame",
        )
        return transform_odometry(odometry, base_frame, base_to_child)

    def _handle_scan(self, source: str, t: float, age: float, scan: Any) -> None:
        geometry = (scan.angle_min, scan.angle_increment, scan.range_min, scan.range_max)
        mount = self._lookup_mount(source, scan.header)
        self._safety_filter.update_scan(t, scan.ranges, *geometry, source, age=age, mount=mount)

    def _handle_cloud(self, source: str, t: float, age: float, cloud: Any) -> None:
        mount = self._lookup_mount(source, cloud.header)
        self._safety_filter.update_cloud(t, parse_points(cloud), source, age=age, mount=mount)

    def _handle_obstacles(self, source: str, t: float, age: float, cloud: Any) -> None:
        to_odom = self._require_odom_transform(cloud.header.frame_id, get_stamp(cloud.header))
        discs = transform_discs(parse_discs(cloud)[0], to_odom)
        self._safety_filter.update_obstacles(t, discs, source, age=age)

    def _handle_peers(self, source: str, t: float, age: float, cloud: Any) -> None:
        (discs, ids), frame = parse_discs(cloud, PEER_FIELDS), cloud.header.frame_id
        shared_frame = (
            self._safety_filter.config.shared_frame or self.latest_odometry.header.frame_id
        )
        # also required to announce this robot to its peers
        to_odom = self._require_odom_transform(shared_frame)
        self._position_uncertainty.record_shared_frame(get_planar_pose(to_odom))
        if ids and (own_id := self.own_ids.get(source)) in ids:
            for index, peer_id in enumerate(ids):
                if peer_id == own_id and not self._is_own_disc(source, discs[index], frame, age):
                    self._id_conflict_times[source] = t
            if ids == [own_id] and self._safety_filter.config.get_source(source).announce:
                self._report_id_conflict(source, t)
                return  # this robot's own announcement does not show that peers can be received
            discs, ids = discs[[i != own_id for i in ids]], [i for i in ids if i != own_id]
        if frame == self.latest_odometry.header.frame_id != shared_frame:
            raise ValueError(
                f"a peer announces in its local frame '{frame}'; set the peer's shared_frame"
            )
        if frame and frame != shared_frame:
            frame_pose = get_planar_pose(self._require_odom_transform(frame))
            discs = transform_discs(
                discs,
                create_transform_matrix(
                    compute_relative_pose(get_planar_pose(to_odom), frame_pose)
                ),
            )
        self._safety_filter.update_peers(
            t, discs, source, age=age, ids=ids, frame=get_planar_pose(to_odom)
        )
        self._report_id_conflict(source, t)

    def _is_own_disc(self, source: str, disc: Array, frame: str, age: float) -> bool:
        """Return whether `disc` is an announcement of this robot, or overlaps its footprint."""
        config, position = self._safety_filter.config, disc[:2].tolist()
        tolerance = ECHO_TOLERANCE + 1e-7 * math.hypot(*position)  # float32 has 7 digits
        if any(math.dist(position, other) <= tolerance for other in self._announced_positions):
            return True
        to_odom = self._require_odom_transform(frame or config.shared_frame)
        distance = math.dist(
            to_odom[:2, :2] @ position + to_odom[:2, 3],
            parse_pose(self.latest_odometry.pose.pose)[:2],
        )
        # The robot may have moved between the stamps of the disc and of the odometry.
        odom_age = self._safety_filter.get_input_ages(self._last_receive_time)["odom"]
        max_distance = (
            config.robot.outer_radius
            + disc[RADIUS]
            + config.get_source(source).position_tolerance
            + math.hypot(*parse_twist(self.latest_odometry.twist)[:2]) * min(odom_age, MAX_AGE)
            + config.robot.max_speed * max(age, 0.0)
        )
        return not distance > max_distance

    def _report_id_conflict(self, source: str, t: float) -> None:
        """Keep the fault for the source's timeout, which other peers' messages must not clear."""
        conflict_time = self._id_conflict_times.get(source)
        timeout = self._safety_filter.config.get_source(source).timeout
        if conflict_time is not None and 0.0 <= t - conflict_time <= timeout:
            self._safety_filter.reject_reading(
                t,
                source,
                f"another robot has this robot's id {self.own_ids[source]}; "
                f"give each robot a unique {source}.id",
            )

    def _lookup_mount(self, source: str, header: Any) -> Array | None:
        if self._safety_filter.config.get_source(source).mount is not None:
            return None
        base_frame, fix = self.latest_odometry.child_frame_id, f"set {source}.mount"
        return self._require_transform(base_frame, header.frame_id, get_stamp(header), fix)

    def _require_odom_transform(self, frame: str, stamp: float = 0.0) -> Array:
        odom_frame, config = self.latest_odometry.header.frame_id, self._safety_filter.config
        if frame in ("", odom_frame):
            return IDENTITY
        if self._shared_to_odom is not None and frame == config.shared_frame:
            return self._shared_to_odom
        to_odom = self._require_transform(odom_frame, frame, stamp)
        is_planar = frame in (config.shared_frame, config.zone_frame)
        return flatten_transform(to_odom) if is_planar else to_odom

    def _require_transform(
        self, target: str, source: str, stamp: float, mount_fix: str = ""
    ) -> Array:
        """Return the transform from `source` to `target`. Raises ValueError if missing or expired.

        `mount_fix` is the alternative to TF, and is set if both frames are on the robot.
        """
        problem = f"no transform from '{source}' to '{target}'"
        transform = self.tf_buffer.lookup(target, source, stamp) if target and source else None
        if transform is None:
            raise ValueError(problem + (mount_fix and f"; publish the transform, or {mount_fix}"))
        timeout = self._safety_filter.config.transform_timeout
        min_time = self._last_receive_time - timeout
        if link := self.tf_buffer.find_expired_link(target, source, min_time, bool(mount_fix)):
            raise ValueError(
                f"{problem}: the transform from '{link[0]}' to '{link[1]}' is older than "
                f"transform_timeout ({timeout:g} s); check its publisher and its clock"
            )
        return transform
