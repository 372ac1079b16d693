"""The life cycle of a node process: read parameters, spin, and shut down gracefully."""

import ctypes
import gc
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import rclpy
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.exceptions import InvalidNamespaceException, InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from ..config.ros_parameters import (
    check_section_namespace,
    flatten_parameters,
    nest_parameters,
    read_normalized_sections,
    write_sections,
)
from ..config.validation import get_field_bounds
from ..errors import InputError
from ..signals import StopSignal

# Best effort is compatible with every publisher.
LATEST_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
QUEUED_QOS = QoSProfile(depth=256, reliability=ReliabilityPolicy.BEST_EFFORT)
RELIABLE_QOS = QoSProfile(depth=10)
LATCHED_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STEADY_CLOCK = Clock(clock_type=ClockType.STEADY_TIME)
SPIN_TIMEOUT = 0.05  # s; Python handles a signal only when the executor wakes


class LaunchSettings(NamedTuple):
    """The argument of a node module's `create_nodes`."""

    parameters: dict[str, Any]  # nested
    origin: str  # the parameter file names, for error messages
    namespace: str
    stop: StopSignal


def compute_queue_time(info: Any) -> float:
    """Return the time in s since the middleware received the message with the message `info`."""
    receive_time = info["received_timestamp"]
    return max(1e-9 * (time.time_ns() - receive_time), 0.0) if receive_time else 0.0


def _create_descriptor(field: FieldInfo, value: Any) -> Any:
    descriptor = ParameterDescriptor(description=field.description or "", read_only=True)
    if isinstance(value, float) and (bounds := get_field_bounds(field)):
        value_range = FloatingPointRange(from_value=bounds[0], to_value=bounds[1])
        descriptor.floating_point_range = [value_range]
    return descriptor


class NodeMixin:
    """Helper methods shared by all nodes."""

    def add_subscription(
        self: Any,
        message_type: Any,
        topic: str,
        callback: Any,
        qos: Any = LATEST_QOS,
        **options: Any,
    ) -> Any:
        # Default event handlers would be added to every wait of the executor.
        event_callbacks = SubscriptionEventCallbacks(use_default_callbacks=False)
        return self.create_subscription(
            message_type, topic, callback, qos, event_callbacks=event_callbacks, **options
        )

    def add_publisher(self: Any, message_type: Any, topic: str, qos: Any = RELIABLE_QOS) -> Any:
        event_callbacks = PublisherEventCallbacks(use_default_callbacks=False)
        return self.create_publisher(message_type, topic, qos, event_callbacks=event_callbacks)

    def declare_read_only_parameters(
        self: Any, values: dict[str, Any], fields: Mapping[str, FieldInfo]
    ) -> None:
        """Declare the effective `values` as read-only, so that `ros2 param set` fails visibly."""
        for name, value in flatten_parameters(values).items():
            if not self.has_parameter(name) and value != []:
                descriptor = _create_descriptor(fields[name], value)
                self.declare_parameter(name, value, descriptor, ignore_override=True)

    def get_time(self: Any) -> float:
        return float(self.get_clock().now().nanoseconds * 1e-9)

    def get_timer_clock(self: Any) -> Any:
        """Return the clock for control timers. The system clock can step back and delay them."""
        return self.get_clock() if self.get_parameter("use_sim_time").value else STEADY_CLOCK

    def defer_callback(self: Any, callback: Callable[[], None]) -> None:
        """Run `callback` after all callbacks that are ready now, so that it sees their readings.

        rclpy's executor runs timers first, and then subscriptions in order of creation.
        """
        self.executor.create_task(callback)

    def prepare_shutdown(self) -> None:
        """Run final actions at shutdown, while the node can still publish."""


def _initialize_ros(name: str, argv: Sequence[str]) -> list[str]:
    """Initialize rclpy for the node `name`, and return the names of the parameter files.

    The files are normalized first: the ROS parser rejects `[0.1, 0, 0]`, and its errors name no
    key.
    """
    args, file_names, in_ros_args = ["nsc", *argv], [], False
    # Outside --ros-args, ROS would ignore `-p shadow:=true` and the robot would drive.
    for arg in argv:
        if not (in_ros_args or arg == "--ros-args"):
            raise InputError(f"{arg}: put a node's options after --ros-args")
        in_ros_args = arg != "--"
    with ExitStack() as stack:
        for i in range(1, len(args)):
            if args[i - 1] == "--params-file":
                file_names.append(args[i])
                # In memory, so that the node starts on a full or read-only disk. Portable
                # builds of Python lack os.memfd_create.
                file_descriptor = ctypes.CDLL(None).memfd_create(b"parameters.yaml", 0)
                stack.callback(os.close, file_descriptor)
                normalized_path = Path(f"/proc/self/fd/{file_descriptor}")
                write_sections(normalized_path, read_normalized_sections(Path(args[i]), name))
                args[i] = str(normalized_path)
        try:
            rclpy.init(args=args, signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            raise InputError(f"ROS rejected {' '.join(argv)}: {error}") from None
    return file_names


def _describe_origin(file_names: Sequence[str]) -> str:
    return ", ".join(file_names) or "--ros-args"


def _build_nodes(
    name: str,
    create_nodes: Callable[[LaunchSettings], list[Any]],
    file_names: Sequence[str],
    stop: StopSignal,
) -> list[Any]:
    """Call `create_nodes` with the parameter overrides, which only a probe node can resolve."""
    probe = Node(
        name,
        automatically_declare_parameters_from_overrides=True,
        enable_rosout=False,
        start_parameter_services=False,
    )
    try:
        origin = _describe_origin(file_names)
        for file_name in file_names:
            check_section_namespace(Path(file_name), name, probe.get_fully_qualified_name())
        parameters = probe.get_parameters_by_prefix("")
        parameters.pop("start_type_description_service", None)
        flat_parameters: Any = {
            key: [] if parameter.value is None else parameter.value
            for key, parameter in parameters.items()
        }
        return create_nodes(
            LaunchSettings(
                nest_parameters(flat_parameters, origin), origin, probe.get_namespace(), stop
            )
        )
    finally:
        probe.destroy_node()  # not earlier: DDS would leave and rejoin, delaying peers by 3 s


def run_nodes(
    name: str,
    create_nodes: Callable[[LaunchSettings], list[Any]],
    argv: Sequence[str],
    stop: StopSignal,
    executor_class: Callable[[], Any] = SingleThreadedExecutor,
) -> None:
    """Spin the nodes that `create_nodes` creates in an `executor_class`, until `stop` is set."""
    file_names = _initialize_ros(name, argv)
    origin = _describe_origin(file_names)
    nodes: list[Any] = []
    try:
        nodes = _build_nodes(name, create_nodes, file_names, stop)
        executor = executor_class()
        for node in nodes:
            executor.add_node(node)
        gc.freeze()  # else a full collection traverses every imported module during a tick
        while not stop:
            executor.spin_once(SPIN_TIMEOUT)
    except (InvalidNamespaceException, InvalidTopicNameException) as error:
        raise InputError(f"{origin}: {' '.join(str(error).replace('^', '').split())}") from None
    finally:
        # Launch repeats the terminal's signal.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
        for node in nodes:
            node.prepare_shutdown()
        for node in nodes:
            node.destroy_node()
        rclpy.shutdown()
