"""The `policy` node, which hosts any `Policy` for one robot or a batch."""

from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node

from node_safety_controller.config.parameters import Config
from node_safety_controller.errors import InputError
from node_safety_controller.model.kinematics import compute_steering_angle
from node_safety_controller.ros.node_runner import (
    LATCHED_QOS,
    RELIABLE_QOS,
    STEADY_CLOCK,
    NodeMixin,
)
from node_safety_controller.ros.publishers import CommandPublisher
from node_safety_controller.ros.subscriptions import SensorSubscriptions

from ..policy.message_adapter import MessageAdapter
from ..policy.observation import ObservationBuilder
from ..policy.parameters import PolicyParameters
from ..policy.protocol import Policy

STARTUP_LOG_DELAY = 2.0  # s after startup in which a missing input is not logged
MIN_LOG_INTERVAL = 0.5  # s between log lines


class PolicyHost(NodeMixin, Node):
    def __init__(
        self, policy: Policy, settings: PolicyParameters, config: Config | None, origin: str
    ) -> None:
        """`origin` names the source of `settings` in error messages. Raise InputError."""
        spec = policy.observation_spec
        if spec.needs_config and settings.robots:
            raise InputError(
                f"{origin}: robots: this policy controls one robot; run one node per namespace"
            )
        builder = ObservationBuilder(spec, [config] * settings.robot_count, settings.odom_timeout)
        super().__init__("policy")
        self.declare_read_only_parameters(settings.model_dump(), PolicyParameters.model_fields)
        self._policy, self._settings = policy, settings
        policy.reset()
        self._ticks_until_log = round(STARTUP_LOG_DELAY * settings.rate)
        self._logged_reason = ""
        self.create_timer(
            1.0 / settings.rate,
            partial(self.defer_callback, self._on_timer),
            clock=self.get_timer_clock(),
        )
        prefixes = [f"{namespace}/" for namespace in settings.robots] or [""]
        self._command_publishers = [
            CommandPublisher(self, f"{prefix}cmd_vel_nominal", settings.command_type)
            for prefix in prefixes
        ]
        self._message_adapter = self._subscribe_to_sensors(builder, prefixes)
        if spec.target:
            self.add_subscription(PoseStamped, "target", self._on_target)
        if spec.path:
            # Nav2 republishes its plan; other planners publish one latched message.
            for qos in (RELIABLE_QOS, LATCHED_QOS):
                self.add_subscription(Path, "plan", self._message_adapter.handle_path, qos)

    def _subscribe_to_sensors(
        self, builder: ObservationBuilder, prefixes: list[str]
    ) -> MessageAdapter:
        if builder.sensor_states:
            subscriptions = SensorSubscriptions(self, builder.sensor_states[0])
            self.create_timer(1.0, subscriptions.match_reliability, clock=STEADY_CLOCK)
            return MessageAdapter(builder, subscriptions.router)
        for index, prefix in enumerate(prefixes):
            self.add_subscription(Odometry, f"{prefix}odom", partial(self._on_odometry, index))
        return MessageAdapter(builder)

    def _on_odometry(self, index: int, message: Any) -> None:
        self._message_adapter.handle_odometry(self.get_time(), message, index=index)

    def _on_target(self, message: Any) -> None:
        try:
            self._message_adapter.handle_target(self.get_time(), message)
        except ValueError as error:
            if self._message_adapter.odom_frame:
                warning = f"target: message ignored because {error}"
                self.get_logger().warning(warning, throttle_duration_sec=5.0)

    def _on_timer(self) -> None:
        t, wheelbase = self.get_time(), self._settings.wheelbase
        commands = self._policy.compute_commands(self._message_adapter.build_observations(t))
        for index, twist in enumerate(commands.twists.tolist()):
            steering_angle = commands.get_steering_angle(index)
            if steering_angle is None and wheelbase and twist[0]:
                steering_angle = compute_steering_angle(twist[0], twist[2], wheelbase)
            base_frame = self._message_adapter.base_frames[index]
            self._command_publishers[index].publish(t, twist, base_frame, steering_angle or 0.0)
        self._log_stop_reason(commands.stop_reason)

    def _log_stop_reason(self, reason: str) -> None:
        self._ticks_until_log -= 1
        if reason != self._logged_reason and self._ticks_until_log < 0:
            self._logged_reason = reason
            self._ticks_until_log = round(MIN_LOG_INTERVAL * self._settings.rate)
            self.get_logger().info(f"stopped: {reason}" if reason else "running")

    def prepare_shutdown(self) -> None:
        for publisher in self._command_publishers:
            publisher.publish(self.get_time(), (0.0, 0.0, 0.0))
