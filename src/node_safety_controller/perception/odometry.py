"""A buffer of recent odometry, with validation and jump detection."""

import math

from ..array_types import ZERO, Triple
from ..jit.decorators import subroutine
from ..jit.stages import stage
from ..jit.struct import Struct
from ..model.angles import norm, wrap_angle
from ..model.kinematics import Limits, compute_distance, integrate_pose, is_finite
from ..model.time_series import TimeSeries
from .discs import MAX_MAGNITUDE
from .input_monitor import MAX_AGE, InputMonitor
from .twist_check import ANGULAR_TOLERANCE, LINEAR_TOLERANCE, TwistCheck

# A pose change this far beyond the robot's possible motion means that the odom frame was reset.
JUMP_DISTANCE = 0.25  # m
JUMP_ANGLE = 0.5  # rad
MAX_GAP = 0.1  # s over which a pose may always be extrapolated

Sample = tuple[float, Triple, Triple]  # stamp, pose, twist


@subroutine
def _is_continuous(earlier: Sample, later: Sample) -> bool:
    (stamp_0, pose_0, twist_0), (stamp_1, pose_1, twist_1) = earlier, later
    dt = abs(stamp_1 - stamp_0)
    speed = max(norm(twist_1[0], twist_1[1]), norm(twist_0[0], twist_0[1]))
    max_rotation = JUMP_ANGLE + dt * max(abs(twist_1[2]), abs(twist_0[2]))
    return (
        compute_distance(pose_1, pose_0) <= JUMP_DISTANCE + dt * speed
        and abs(wrap_angle(pose_1[2] - pose_0[2])) <= max_rotation
    )


class OdometryBuffer(Struct):
    monitor: InputMonitor
    history_duration: float  # s; the maximum age of a usable reading
    max_plausible_speed: float
    max_plausible_yaw_rate: float
    samples: TimeSeries  # rows (stamp, *pose, *twist)
    latency: float  # s from the stamp of the latest sample to its arrival
    twist_check: TwistCheck
    reported_sample: Sample  # the last reading whose pose differed from its predecessor's
    jump_count: int
    sample_before_jump: Sample
    jumped_back: bool  # whether the last jump reverted the previous one, which was a glitch

    def __init__(self, limits: Limits, timeout: float) -> None:
        self.monitor, self.history_duration = (
            InputMonitor("odom", timeout, True, False),
            timeout + MAX_AGE,
        )
        # A robot may be pushed beyond its limits, but a twist above these is a glitch.
        self.max_plausible_speed = 3.0 * limits.speed + 2.0
        self.max_plausible_yaw_rate = 3.0 * limits.yaw_rate + 6.0
        self.samples = TimeSeries(7, self.history_duration)
        self.sample_before_jump = self.reported_sample = (-math.inf, ZERO, ZERO)
        self.twist_check = TwistCheck()

    def rewind(self, t: float) -> None:
        """Handle a clock jump back to `t`: drop data received after `t`."""
        if self.monitor.receive_time > t:
            self.monitor.clear()
            self.samples.count, self.sample_before_jump = 0, (-math.inf, ZERO, ZERO)

    def update(self, t: float, age: float, pose: Triple, twist: Triple) -> bool:
        """Record a reading. Return whether the pose jumped, which invalidates data in odom."""
        samples, stamp, latest = self.samples, t - max(age, 0.0), self.get_latest_sample()
        follows_latest = 0.0 <= stamp - latest[0] <= self.monitor.timeout
        problem, max_coordinate = "", max(abs(pose[0]), abs(pose[1]), abs(pose[2]))
        if not (is_finite(pose) and is_finite(twist)) or max_coordinate > MAX_MAGNITUDE:
            problem = "pose and twist must be three finite numbers each"
        elif (
            norm(twist[0], twist[1]) > self.max_plausible_speed
            or abs(twist[2]) > self.max_plausible_yaw_rate
        ):
            twist = latest[2]  # as when a driver differentiates a heading that wraps at pi
            if not (follows_latest and _is_continuous(latest, (stamp, pose, twist))):
                problem = "twist is implausibly far above max_speed or max_yaw_rate"
        if not problem:
            pose, is_frozen = self._extrapolate_repeated_pose(stamp, pose, twist, follows_latest)
            problem = "the pose is constant, though the twist reports motion" if is_frozen else ""
        if not self.monitor.record_reading(t, age, problem):
            return False
        jumped = samples.count > 0 and not _is_continuous(latest, (stamp, pose, twist))
        if jumped:
            previous_jump = self.sample_before_jump
            self.sample_before_jump = latest
            self.jump_count = self.jump_count + 1
            is_within_timeout = stamp - previous_jump[0] <= self.monitor.timeout
            self.jumped_back = is_within_timeout and _is_continuous(
                previous_jump, (stamp, pose, twist)
            )
        if jumped or not follows_latest:
            self.twist_check.restart(stamp, pose, twist)
        else:
            twist = self.twist_check.correct_twist(stamp, pose, twist)
        if jumped or stamp < latest[0]:
            samples.count = 0
        elif stamp == latest[0]:  # replace it, or a paused clock would fill the buffer
            samples.count -= 1
        self.latency = t - stamp
        samples.append_row((stamp, *pose, *twist))
        return jumped

    def get_latest_sample(self) -> Sample:
        """Return the latest sample; if there is none, one at rest at the origin at t = -inf."""
        return (
            self._get_sample(self.samples.count - 1)
            if self.samples.count
            else (-math.inf, ZERO, ZERO)
        )

    def can_locate(self, t: float) -> bool:
        """Return whether a sample is near enough to `t` for `get_pose_at` to place a reading.

        During a gap in the odometry, the base may brake, and an extrapolated pose would be wrong.
        """
        if not abs(self.monitor.stamp - t) <= self.history_duration:
            return False
        samples, max_interval = self.samples, self.monitor.timeout
        if samples.count > 2:
            times = samples.get_time(samples.count - 3), samples.get_time(samples.count - 2)
            max_interval = 1.5 * min(times[1] - times[0], self.monitor.stamp - times[1])
        offset = t - samples.get_time(self._find_nearest_row(t))
        offset -= self.latency * (t > self.monitor.stamp)
        return t < samples.get_time(0) or abs(offset) <= max(max_interval, self.latency, MAX_GAP)

    def _find_nearest_row(self, t: float) -> int:
        samples, row = self.samples, self.samples.count - 1
        while row > 0 and samples.get_time(row - 1) + samples.get_time(row) > 2.0 * t:
            row -= 1
        return row

    def get_pose_at(self, t: float) -> Triple:
        """Extrapolate the pose to `t` from the nearest sample."""
        stamp, pose, twist = self._get_sample(self._find_nearest_row(t))
        return pose if t == stamp else integrate_pose(pose, twist, t - stamp)

    def _extrapolate_repeated_pose(
        self, stamp: float, pose: Triple, twist: Triple, follows_latest: bool
    ) -> tuple[Triple, bool]:
        """Return `pose`, advanced by `twist` if it only repeats an earlier reading's.

        Also return whether it has done so for longer than the timeout, while the twist has not
        been small enough for an encoder to miss.
        """
        first_stamp, first_pose, _ = self.reported_sample
        if pose != first_pose or not -math.inf < first_stamp <= stamp:
            self.reported_sample = stamp, pose, twist
            return pose, False
        timeout = self.monitor.timeout
        if (
            norm(twist[0], twist[1]) * timeout < 0.5 * LINEAR_TOLERANCE
            and abs(twist[2]) * timeout < 0.5 * ANGULAR_TOLERANCE
        ):
            self.reported_sample = stamp, pose, twist
            return pose, False
        return self.get_pose_at(stamp) if follows_latest else pose, stamp - first_stamp > timeout

    def _get_sample(self, row: int) -> Sample:
        return (
            self.samples.get_time(row),
            self.samples.get_triple(row, 1),
            self.samples.get_triple(row, 4),
        )


@stage
def update_odometry(
    odometry: OdometryBuffer, t: float, age: float, pose: Triple, twist: Triple
) -> bool:
    """Run `OdometryBuffer.update` as a stage."""
    return odometry.update(t, age, pose, twist)
