"""The Python interface of the safety filter: input updates, the tick, and its result."""

import math
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from .array_types import NAN_TRIPLE, ZERO, Array, Triple
from .cbf.solvers import BUILTIN_SOLVER, SOLVERS
from .config.parameters import SOURCE_TYPES, Config
from .core.assembly import create_filter_state
from .core.state import TickOutput
from .core.tick import run_tick
from .core.warmup import load_feature
from .errors import InputError
from .jit.callbacks import register_callback
from .jit.stages import load_stage
from .model.barriers import KEEP_IN, KEEP_OUT, Barrier, BarrierRegistry, Zone
from .model.state import ConstraintType, StatusCode
from .peers.peer_source import PeerSource
from .perception.cloud import CloudSource
from .perception.input_monitor import describe_input_fault, to_finite_triple, to_triple
from .perception.obstacle_sources import DiscSource, ObstacleSource
from .perception.odometry import update_odometry
from .perception.range_source import RangeSource
from .perception.scan import ScanSource
from .result import Limiter, Result, Status
from .safety.response_monitor import ResponseFault
from .sensor_registry import SOURCE_CLASSES

STATUSES = tuple(Status[code.name] for code in StatusCode)
_STOP_CODES = frozenset(code for code in StatusCode if STATUSES[code].is_stop) | {
    StatusCode.NO_WISH
}
_LIMITER_NAMES = {
    ConstraintType.GUIDANCE: "guidance",
    ConstraintType.BLIND_CORNER: "blind corner",
    ConstraintType.UNOBSERVED_FLOOR: "unobserved floor",
    ConstraintType.BASE_RESPONSE: "stalled base",
}
_RESPONSE_REASONS = {
    ResponseFault.EXCESS: "base: moves faster or for longer than commanded; check robot.delay, "
    "robot.max_decel, and that nothing else commands it",
    ResponseFault.STALL: "base: odometry does not report the commanded motion; check that the "
    "motors are enabled and the base is not blocked, and the encoders",
}
NON_FINITE_TIME_REASON = "t is not finite; pass the time in seconds"


class SafetyFilter:
    """A filter that maps a nominal twist to the nearest one from which the robot can stop in time.

    It reads no clock: every `t` is in seconds on the caller's clock. Each update takes the arrival
    time of the reading, and optionally its `age` at arrival. Invalid readings never raise; they
    stop the robot.
    """

    _time: float  # of the latest tick
    _position_stddev: float  # m; a copy of the compiled state's

    def __init__(self, config: Config) -> None:
        load_feature("tick", SafetyFilter)
        self.config, self._period = config, 1.0 / config.rate
        self._run_tick, self._update_odometry = load_stage(run_tick), load_stage(update_odometry)
        self._solver = SOLVERS[config.solver]() if config.solver in SOLVERS else None
        if self._solver:
            load_feature("callbacks", SafetyFilter)
        self._zones = {
            f"keep_out.{i}": Zone(np.array(vertices, np.float64), KEEP_OUT)
            for i, vertices in enumerate(config.keep_out)
        }
        if config.keep_in:
            self._zones["keep_in"] = Zone(np.array(config.keep_in, np.float64), KEEP_IN)
        self._barriers = BarrierRegistry()
        self._create_state(config.blocks)

    @property
    def estop(self) -> bool:
        """The emergency stop state. While true, every command is zero."""
        return self._state.estop

    @estop.setter
    def estop(self, engaged: bool) -> None:
        self._state.set_estop(bool(engaged))

    def add_barrier(self, name: str, h: Barrier) -> None:
        """Enforce h(x, y, yaw) >= 0. `h` maps arrays of poses in odom to one value in m each."""
        if name in self._barriers.barriers_by_name or name in self._zones:
            raise InputError(f"barrier name '{name}' is already in use; choose another name")
        load_feature("barriers", SafetyFilter)
        load_feature("callbacks", SafetyFilter)
        self._barriers.barriers_by_name[name] = h
        self._connect_user_barriers()

    def update_zone_frame(self, pose: Triple | None) -> None:
        """Set the pose (x, y, yaw) in odom of the config's `zone_frame`."""
        if self._zones:
            origin = to_finite_triple(pose)
            self._has_zone_origin = origin is not None
            self._barrier_set.set_zone_origin(origin or NAN_TRIPLE)

    def update_odometry(
        self,
        t: float,
        pose: ArrayLike,
        twist: ArrayLike,
        *,
        age: float = 0.0,
        position_stddev: float = 0.0,
    ) -> None:
        """Record `pose` (x, y, yaw) in odom and `twist` (vx, vy, wz) in the body frame.

        `position_stddev` is the standard deviation in m of the position in the peers' frame.
        """
        if position_stddev != self._position_stddev:
            self._position_stddev = float(position_stddev)
            self._state.set_position_stddev(self._position_stddev)
        if self._update_odometry(
            self._odometry, float(t), float(age), to_triple(pose), to_triple(twist)
        ):
            self._handle_odometry_jump()

    def update_scan(
        self,
        t: float,
        ranges: ArrayLike,
        angle_min: float,
        angle_increment: float,
        range_min: float,
        range_max: float,
        source: str = "scan",
        *,
        age: float = 0.0,
        mount: Array | None = None,
    ) -> None:
        """Record a planar scan. `mount` (3 x 4, sensor to base) applies if the config has none."""
        try:
            geometry = float(angle_min), float(angle_increment), float(range_min), float(range_max)
        except (TypeError, ValueError, OverflowError):
            geometry = math.nan, math.nan, math.nan, math.nan
        self._get_or_create_source(source, ScanSource).update(
            float(t), float(age), ranges, geometry, mount, self._odometry
        )

    def update_cloud(
        self,
        t: float,
        points: ArrayLike,
        source: str = "cloud",
        *,
        age: float = 0.0,
        mount: Array | None = None,
    ) -> None:
        """Record a point cloud: `points` has rows (x, y, z) in the sensor's frame."""
        cloud = self._get_or_create_source(source, CloudSource)
        cloud.integrate_pending_cloud(self._odometry)
        cloud.update(float(t), float(age), points, mount)

    def update_obstacles(
        self, t: float, rows: ArrayLike, source: str = "obstacles", *, age: float = 0.0
    ) -> None:
        """Replace the non-cooperative obstacles with `rows` (x, y, vx, vy, radius) in odom."""
        self._get_or_create_source(source, ObstacleSource).update(float(t), float(age), rows)

    def update_peers(
        self,
        t: float,
        rows: ArrayLike,
        source: str = "peers",
        *,
        age: ArrayLike = 0.0,
        ids: Iterable[Hashable] | None = None,
        frame: ArrayLike | None = None,
    ) -> None:
        """Replace the peers, which are the other robots that run this filter.

        Each row is as in `update_obstacles`, or is a peer's `announcement`. With `ids`, only those
        peers are replaced. `frame` is the pose in odom of the frame of `rows`. `age` is `t` minus
        the sender's stamp, for all rows or for each; it is negative if that clock is ahead.
        """
        self._get_or_create_source(source, PeerSource).update(
            float(t), age, rows, ids, frame, self._odometry
        )

    def forget_peers(self) -> None:
        """Discard all peers received so far, such as a failed robot that has been removed."""
        for source in self._sources.values():
            if isinstance(source, PeerSource):
                source.clear()
                source.monitor.reset()

    def announcement(self, frame: ArrayLike = ZERO) -> tuple[float, ...] | None:
        """Return this robot's row for its peers, in `frame`; None without valid odometry."""
        if (frame_pose := to_finite_triple(frame)) is None:
            return None
        is_valid, row = self._state.get_announcement(self._time, frame_pose)
        return row if is_valid else None

    def reject_reading(self, t: float, source: str, problem: str) -> None:
        """Report that a reading of `source`, or of "odom", arrived but is unusable."""
        if source in SOURCE_TYPES and source not in self._sources:
            self._add_source(source)
        if source not in self._monitors:
            raise InputError(f"unknown source '{source}'; use one of {', '.join(self._monitors)}")
        self._monitors[source].record_reading(float(t), 0.0, str(problem) or "rejected")

    def get_input_ages(self, t: float) -> dict[str, float]:
        """Return the age in s of the last valid reading of each required or received input."""
        monitors = self._monitors.items()
        return {
            name: t - monitor.stamp
            for name, monitor in monitors
            if monitor.required or monitor.receive_time > -math.inf
        }

    def surroundings(self) -> Array:
        """Return all current obstacles, as rows (x, y, vx, vy, radius) in odom."""
        return np.concatenate([source.get_discs_in_odom() for source in self._sources.values()])

    def rewind(self, t: float) -> None:
        """Discard data later than `t` after a backward clock jump. `step` also detects jumps."""
        self._time = min(self._time, float(t))
        self._odometry.rewind(float(t))
        for source in self._sources.values():
            source.rewind(t)

    def overrule(self, sent: Triple | None, steer: float | None = None) -> None:
        """Record that the base received `sent` instead of the last command.

        If `sent` is None, the base's state is taken from odometry alone.
        """
        self._state.override_last_command(*_convert_command(sent, steer))

    def step(self, t: float, wish: ArrayLike | None, *, steer: float | None = None) -> Result:
        """Return the command to send at `t` for the nominal command `wish`, (vx, vy, wz) or None.

        For an Ackermann base, `steer` is a nominal steering angle that replaces the one wz implies.
        """
        if not math.isfinite(t := float(t)):
            self.overrule(ZERO)
            return Result(ZERO, Status.BAD_INPUT, NON_FINITE_TIME_REASON, steer=self._state.steer)
        t = self._prepare_tick(t)
        twist, steering_angle = _convert_command(wish, steer)
        return self._create_result(
            t, self._run_tick(self._state, t, wish is not None, twist, steering_angle)
        )

    def _prepare_tick(self, t: float) -> float:
        """Integrate pending clouds. Return the tick's time, ignoring backward clock jitter."""
        if t < self._time:
            if self._time - t < self._period:
                t = self._time
            else:
                self.rewind(t)
        self._time = t
        for cloud in self._clouds:
            cloud.integrate_pending_cloud(self._odometry)
        return t

    def _create_result(self, t: float, output: TickOutput) -> Result:
        command, steer, code, clearance, constraint_type, _, _ = output
        status, reason, limiter = STATUSES[code], "", None
        if code in _STOP_CODES:
            reason = self._describe_stop(t, output)
        elif constraint_type:
            limiter = self._create_limiter(output)
        if status is Status.STUCK:
            reason = f"path blocked by {limiter.name}" if limiter else "path blocked"
        return Result(command, status, reason, clearance, limiter, steer)

    def _create_limiter(self, output: TickOutput) -> Limiter:
        if output.constraint_type == ConstraintType.INPUT:
            return Limiter(self._input_names[output.constraint_index], output.point)
        if output.constraint_type == ConstraintType.BARRIER:
            names = (*self._zones, *self._barriers.barriers_by_name)
            return Limiter(names[output.constraint_index])
        return Limiter(_LIMITER_NAMES[ConstraintType(output.constraint_type)])

    def _describe_stop(self, t: float, output: TickOutput) -> str:
        match output.constraint_type:
            case ConstraintType.INPUT:
                monitor = self._monitors[self._input_names[output.constraint_index]]
                return describe_input_fault(monitor, t)
            case ConstraintType.BASE_RESPONSE:
                return _RESPONSE_REASONS[ResponseFault(output.constraint_index)]
            case ConstraintType.INVALID_NOMINAL_COMMAND:
                return "the nominal command must be three finite numbers (vx, vy, wz)"
            case ConstraintType.BARRIER_FAILURE if not self._has_zone_origin:
                return f"zone_frame: no transform from '{self.config.zone_frame}' to the odom frame"
            case ConstraintType.BARRIER_FAILURE:
                return self._barriers.error
        return (
            "the e-stop is engaged" if output.status == StatusCode.ESTOP else "no nominal command"
        )

    def _handle_odometry_jump(self) -> None:
        """Notify guidance and the sources of a discontinuity in the odom frame."""
        self._state.guidance.reset()
        for source in self._sources.values():
            source.handle_odometry_jump(self._odometry.monitor.stamp, self._odometry.jumped_back)

    def _create_state(self, source_names: Iterable[str]) -> None:
        """Create the compiled state, with no readings and no command history."""
        solver_handle = register_callback(self._solver) if self._solver else BUILTIN_SOLVER
        self._state = create_filter_state(self.config, solver_handle)
        self._odometry, self._barrier_set = self._state.odometry, self._state.verifier.barriers
        self._time = -math.inf
        self._position_stddev = 0.0
        self._sources: dict[str, DiscSource] = {}
        self._clouds: list[CloudSource] = []
        self._monitors = {"odom": self._odometry.monitor}
        self._input_names = ["odom"]  # by the index that compiled code reports
        for name in source_names:
            self._add_source(name)
        self._has_zone_origin = True
        for zone in self._zones.values():
            load_feature("barriers", SafetyFilter)
            self._barrier_set.add_zone(zone)
        self.update_zone_frame(None if self.config.zone_frame else ZERO)
        if self._barriers.barriers_by_name:
            self._connect_user_barriers()

    def _reset(self) -> None:
        """Replace the compiled state with a new one. The barriers and the e-stop remain."""
        estop = self.estop
        self._create_state(list(self._sources))
        self.estop = estop

    def _connect_user_barriers(self) -> None:
        barrier_count = len(self._barriers.barriers_by_name)
        self._barrier_set.set_callback(register_callback(self._barriers), barrier_count)

    def _add_source(self, name: str) -> DiscSource:
        source_type = self.config.get_source(name).type
        load_feature(source_type, SafetyFilter)
        source = SOURCE_CLASSES[source_type](name, len(self._input_names), self.config)
        self._sources[name], self._monitors[name] = source, source.monitor
        self._input_names.append(name)
        self._state.add_source(source.snapshot)
        if isinstance(source, RangeSource):
            self._state.add_observed_floor(source.observed_floor)
        if isinstance(source, ScanSource):
            source.scan_index = self._state.add_scan(source.processor)
        elif isinstance(source, CloudSource):
            self._clouds.append(source)
        return source

    def _get_or_create_source[K: DiscSource](self, name: str, source_class: type[K]) -> K:
        """Return the source `name`. One named after its type needs no block in the config."""
        source = self._sources.get(name)
        if source is None and SOURCE_CLASSES.get(name) is source_class:
            source = self._add_source(name)
        if type(source) is not source_class:
            type_name = next(key for key, value in SOURCE_CLASSES.items() if value is source_class)
            raise InputError(
                f"unknown {type_name} source '{name}'; add it with `type: {type_name}`"
            )
        return source


def _convert_command(twist: ArrayLike | None, steer: float | None) -> tuple[Triple, float]:
    """Return (twist, steer) for compiled code: NaN for no steer, a NaN twist if either is bad."""
    if steer is None:
        return to_triple(twist), math.nan
    return to_triple(twist) if math.isfinite(steer) else NAN_TRIPLE, float(steer)
