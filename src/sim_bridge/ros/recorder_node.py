"""The `recorder` node, which writes topics to an MCAP bag without rosbag2."""

import heapq
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from rclpy.node import Node
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from rosgraph_msgs.msg import Clock

from node_safety_controller.config.validation import Settings, validate_settings
from node_safety_controller.errors import InputError
from node_safety_controller.ros.node_runner import (
    QUEUED_QOS,
    STEADY_CLOCK,
    LaunchSettings,
    NodeMixin,
)

from .executor import DeferredCallbackGroup

REORDER_WINDOW_NS = 10**9  # earlier messages on other topics may arrive within this window
MAX_BUFFERED_MESSAGES = 20_000
POLL_PERIOD = 0.05  # s; used with use_sim_time, where messages are ordered by source timestamp


class RecorderParameters(Settings):
    bag: str  # output directory; must not exist
    topics: tuple[str, ...]  # each as TOPIC=TYPE
    use_sim_time: bool = False


def _import_message_class(entry: str, origin: str) -> Any:
    try:
        package, _, name = entry.partition("=")[2].split("/")
        return getattr(import_module(f"{package}.msg"), name)
    except (ValueError, ImportError, AttributeError):
        example = "/odom=nav_msgs/msg/Odometry"
        raise InputError(
            f"{origin}: topics: '{entry}' must be TOPIC=TYPE, such as {example}"
        ) from None


class RecorderNode(NodeMixin, Node):
    def __init__(self, settings: RecorderParameters, origin: str) -> None:
        message_classes = [_import_message_class(entry, origin) for entry in settings.topics]
        if Path(settings.bag).exists():
            raise InputError(f"{settings.bag}: already exists; set `bag` to a new directory")
        super().__init__("recorder")
        self._writer = Writer(settings.bag, version=9, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        typestore = get_typestore(Stores.ROS2_JAZZY)
        self._deferred_callbacks = DeferredCallbackGroup()
        group = self._deferred_callbacks if settings.use_sim_time else None
        for entry, message_class in zip(settings.topics, message_classes, strict=True):
            connection = self._writer.add_connection(*entry.split("="), typestore=typestore)
            callback = partial(
                self._buffer_message if settings.use_sim_time else self._write_message, connection
            )
            self.add_subscription(
                message_class,
                connection.topic,
                callback,
                QUEUED_QOS,
                raw=True,
                callback_group=group,
            )
        self._reorder_buffer: list[tuple[int, int, Any, Any]] = []  # heap by source wall time
        self._sequence_numbers, self._sim_time_ns = count(), 0
        if settings.use_sim_time:
            self.add_subscription(Clock, "/clock", self._on_clock, QUEUED_QOS, callback_group=group)
            self.create_timer(POLL_PERIOD, self._deferred_callbacks.drain, clock=STEADY_CLOCK)

    def _write_message(self, connection: Any, data: bytes) -> None:
        self._writer.write(connection, self.get_clock().now().nanoseconds, data)

    def _buffer_message(self, connection: Any, data: Any, info: Any) -> None:
        """Buffer a message, to be logged at its simulated send time even if this node lags."""
        heapq.heappush(
            self._reorder_buffer,
            (info["source_timestamp"], next(self._sequence_numbers), connection, data),
        )
        if len(self._reorder_buffer) > MAX_BUFFERED_MESSAGES:
            self._process_oldest_message()

    def _on_clock(self, message: Any, info: Any) -> None:
        self._buffer_message(None, message.clock.sec * 10**9 + message.clock.nanosec, info)
        while (
            self._reorder_buffer
            and self._reorder_buffer[0][0] < info["source_timestamp"] - REORDER_WINDOW_NS
        ):
            self._process_oldest_message()

    def _process_oldest_message(self) -> None:
        _, _, connection, data = heapq.heappop(self._reorder_buffer)
        if connection is None:
            self._sim_time_ns = data
        else:
            self._writer.write(connection, self._sim_time_ns, data)

    def prepare_shutdown(self) -> None:
        self._deferred_callbacks.drain()
        while self._reorder_buffer:
            self._process_oldest_message()
        self._writer.close()


def create_nodes(launch: LaunchSettings) -> list[Any]:
    settings = validate_settings(RecorderParameters, launch.parameters, launch.origin)
    return [RecorderNode(settings, launch.origin)]
