"""The `safety_filter` node."""

import gc
import math
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.validate_namespace import validate_namespace

from ..adapters.message_latency import LatencyEstimator
from ..adapters.tick_scheduler import TickScheduler
from ..array_types import ZERO
from ..config.parameters import Config
from ..errors import InputError
from ..result import Result, Status, TickRecord
from ..signals import StopSignal
from .estop_monitor import EstopMonitor
from .filter_loader import COMPILING_REASON, FilterLoader
from .node_runner import (
    STEADY_CLOCK,
    LaunchSettings,
    NodeMixin,
    run_nodes,
)
from .publishers import CommandPublisher, DiagnosticsPublisher, get_command_class
from .shared_entities import SharedEntities
from .topic_checks import (
    check_feedback_loop,
    find_other_publishers,
    find_type_mismatches,
    get_output_topic,
)

if TYPE_CHECKING:  # these import Numba, which the first zero command does not wait for
    from ..filter import SafetyFilter
    from ..model.barriers import Barrier

REPORT_PERIOD = 0.1  # s of wall time
STARTUP_REPORT_PERIOD = 0.5  # s of wall time between diagnostics while the filter loads
CLOCK_PAUSE_TIMEOUT = 0.35  # s of wall time
NO_CLOCK_RESULT = Result(ZERO, Status.STALE_INPUT, "/clock: not running, and use_sim_time is true")


class FilterNode(NodeMixin, LifecycleNode):
    """A node that ticks on each nominal command, and on a timer when none arrives.

    Until `attach_filter`, it serves lifecycle requests, records the e-stop and commands only zero.
    """

    def __init__(
        self, config: Config, namespace: str, robot_index: int, shared_entities: SharedEntities
    ) -> None:
        self._config = config
        self._nominal_command_class = get_command_class(config.input_command_type)
        self._shared_clock: Any = None  # Lyrical's constructors call get_clock()
        super().__init__(
            "safety_filter",
            cli_args=["--ros-args", "-r", f"__ns:={namespace}"],
            parameter_overrides=[Parameter("use_sim_time", value=config.use_sim_time)],
        )
        check_feedback_loop(self, config)
        self._shared_clock = shared_entities.share_clock(self)
        self.declare_read_only_parameters(config.to_parameters(), config.get_fields_by_parameter())
        self._robot_index, self._shared_entities = robot_index, shared_entities
        self._active = self._has_filter = False
        self._command_latency = LatencyEstimator()
        self._scheduler = TickScheduler(config, self._run_tick)
        self._nominal_command = self._scheduler.nominal_command
        self._last_steer = self._startup_report_time = 0.0
        # (ROS time, wall time at which it was first read)
        self._last_clock_change = (0.0, -math.inf)
        self._diagnostics = DiagnosticsPublisher(self)
        topic = get_output_topic(config)
        self._command_publisher = CommandPublisher(self, topic, config.command_type)
        self._estop = EstopMonitor(self, config, self._on_estop_change)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(_change_state, service.callback)
        if config.autostart:
            self.trigger_configure()
            self.trigger_activate()

    def hold_base(self, reason: str) -> None:
        """Command zero in place of a tick, and report `reason`."""
        t, wall_time = self.get_time(), time.monotonic()
        self._estop.poll()
        if self._active:
            self._command_publisher.publish(t, ZERO)
        if wall_time >= self._startup_report_time:
            self._startup_report_time = wall_time + STARTUP_REPORT_PERIOD
            self._diagnostics.publish(t, DiagnosticStatus.WARN, reason, {"status": "starting"})

    def attach_filter(self, safety_filter: "SafetyFilter") -> None:
        """Subscribe to the inputs and start ticking. Earlier nominal commands are not received."""
        from .diagnostics import DiagnosticsReporter
        from .subscriptions import SensorSubscriptions

        shared_entities = self._shared_entities
        self._safety_filter = safety_filter
        self._has_filter = True
        safety_filter.estop = bool(self._estop.reason)
        self._sensor_subscriptions = SensorSubscriptions(
            self, safety_filter, self._robot_index, shared_entities
        )
        self.add_subscription(
            self._nominal_command_class, "cmd_vel_nominal", self._on_nominal_command
        )
        self._reporter = DiagnosticsReporter(
            self, safety_filter, self._sensor_subscriptions.router, self._diagnostics
        )
        shared_entities.add_timer(
            self, 1.0 / self._config.rate, self._on_timer, self.get_timer_clock()
        )
        shared_entities.add_timer(
            self, REPORT_PERIOD, self._check_clock_and_publish_diagnostics, STEADY_CLOCK
        )
        shared_entities.add_timer(self, 1.0, self._check_topic_endpoints, STEADY_CLOCK)

    def get_clock(self) -> Any:
        return self._shared_clock or super().get_clock()

    def on_activate(self, state: Any) -> Any:
        self._active, self._nominal_command.twist = True, None
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        self.prepare_shutdown()
        if self._has_filter:
            self._safety_filter.forget_peers()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_deactivate

    def prepare_shutdown(self) -> None:
        if self._active:
            self._active = False
            if self._has_filter:
                self._reporter.set_inactive()
                self._record_zero_command()
            self._command_publisher.publish_final_stop(self.get_time(), self._last_steer)

    def _record_zero_command(self) -> None:
        """Record a zero that was sent without a tick, or the next tick would resume braking."""
        self._safety_filter.overrule(ZERO, self._last_steer)

    def _on_estop_change(self) -> None:
        if self._has_filter:
            self._safety_filter.estop = bool(self._estop.reason)
            if self._estop.reason:
                self._run_tick(self.get_time())

    def _on_nominal_command(self, message: Any, info: Any) -> None:
        age = self._command_latency.estimate_age(1e-9 * info["source_timestamp"], time.time())
        if self._config.use_sim_time:  # `age` is wall time, so it cannot be subtracted from /clock
            age = math.inf if age > self._config.command_timeout else 0.0
        self._scheduler.handle_command(self.get_time(), message, age)
        self.defer_callback(lambda: self._scheduler.run_pending_tick(self.get_time()))

    def _on_timer(self) -> None:
        self._estop.poll()
        self.defer_callback(lambda: self._scheduler.handle_timer(self.get_time()))

    def _is_clock_paused(self, t: float) -> bool:
        """Return whether the ROS clock is paused, in which case no stale input can time out."""
        if t != self._last_clock_change[0]:
            self._last_clock_change = (t, time.monotonic())
        return time.monotonic() - self._last_clock_change[1] > CLOCK_PAUSE_TIMEOUT

    def _run_tick(self, t: float) -> None:
        if not self._active:
            return
        start_time = time.perf_counter()
        if self._is_clock_paused(t):
            self._nominal_command.twist = None
            result = NO_CLOCK_RESULT._replace(steer=self._last_steer)
            self._record_zero_command()
        else:
            result = self._safety_filter.step(
                t, self._nominal_command.twist, steer=self._nominal_command.steer
            )
            if result.status is Status.ESTOP:
                result = result._replace(reason=self._estop.reason)
        odom, self._last_steer = self._sensor_subscriptions.router.latest_odometry, result.steer
        self._command_publisher.publish(
            t, result.command, odom.child_frame_id if odom else "", result.steer
        )
        self._reporter.record_tick(
            TickRecord(t, self._nominal_command.twist, result, time.perf_counter() - start_time)
        )

    def _check_clock_and_publish_diagnostics(self) -> None:
        if self._is_clock_paused(t := self.get_time()):
            self._estop.poll()
            self._run_tick(t)
        self._reporter.publish_report()

    def _check_topic_endpoints(self) -> None:
        """Match the QoS of cloud publishers, and report the errors in the graph."""
        self._sensor_subscriptions.match_reliability()
        errors = find_type_mismatches(self, self._config)
        if self._active and not self._config.shadow:
            errors += find_other_publishers(self)
        self._reporter.set_topic_errors(errors)


def _change_state(change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """Call rclpy's `change_state` handler, which raises on a transition that is not available."""
    try:
        return change_state(request, response)
    except RuntimeError:
        response.success = False
        return response


def _hold_until_loaded(nodes: list[FilterNode], loader: FilterLoader, rate: float) -> None:
    """Hold the bases at `rate` Hz of wall time, then give each of `nodes` its filter."""

    def on_timer() -> None:
        filters, reason = loader.poll_filters(), loader.reason
        for node in nodes:
            node.hold_base(reason)
        if filters:
            nodes[0].destroy_timer(timer)
            for node, safety_filter in zip(nodes, filters, strict=True):
                node.attach_filter(safety_filter)
            gc.freeze()  # as in `run_nodes`, for the modules imported since
        elif reason == COMPILING_REASON:
            nodes[0].get_logger().warning(f"stopped: {reason}", once=True)

    timer = nodes[0].create_timer(1.0 / rate, on_timer, clock=STEADY_CLOCK)
    nodes[0].context.on_shutdown(loader.cancel)


def create_nodes(
    launch: LaunchSettings, barriers: Mapping[str, "Barrier"] | None = None
) -> list[Any]:
    """Create one filter node, or one per namespace in the parameter `robots`, in this process."""
    parameters = dict(launch.parameters)
    robots = parameters.pop("robots", None) or [""]
    if not isinstance(robots, list):
        raise InputError(f"{launch.origin}: robots: should be a list of namespaces")
    config = Config.from_parameters(parameters, launch.origin)
    nodes, shared_entities = [], SharedEntities()
    for robot_index, robot in enumerate(robots):
        namespace = "/" + f"{launch.namespace}/{robot}".strip("/")
        validate_namespace(namespace)
        nodes.append(FilterNode(config, namespace, robot_index, shared_entities))
    _hold_until_loaded(nodes, FilterLoader(config, len(nodes), barriers or {}), config.rate)
    return nodes


def run(barriers: Mapping[str, "Barrier"]) -> None:
    """Run the node with custom `barriers`, reading --ros-args from the command line."""
    run_nodes("safety_filter", partial(create_nodes, barriers=barriers), sys.argv[1:], StopSignal())
