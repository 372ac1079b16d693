"""The filter node's e-stop subscriptions."""

import math
import time
from collections.abc import Callable
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_msgs.msg import Bool, Empty

from ..adapters.estop_tracker import EstopSample, EstopTracker
from ..config.parameters import Config
from .estop_store import get_state_path, read_state, write_state
from .node_runner import LATCHED_QOS, QUEUED_QOS, compute_queue_time

TOPIC, RESET_TOPIC = "estop", "estop_reset"
# With equal depths, both subscriptions deliver a backlog from the same message.
RELIABLE_ESTOP_QOS = QoSProfile(depth=LATCHED_QOS.depth)
BEST_EFFORT_ESTOP_QOS = QoSProfile(
    depth=LATCHED_QOS.depth, reliability=ReliabilityPolicy.BEST_EFFORT
)
GRAPH_POLL_PERIOD = 0.1  # s
MIN_QUERY_DURATION = 0.5  # s for transient-local publishers to deliver their retained messages


class EstopMonitor:
    """Tracks the e-stop, and calls `on_change` when `reason` has changed."""

    def __init__(self, node: Any, config: Config, on_change: Callable[[], None]) -> None:
        self._node, self._config, self._on_change = node, config, on_change
        self._topic = node.resolve_topic_name(TOPIC)
        self._tracker = EstopTracker(t := time.monotonic())
        self._publisher_names: dict[str, str] = {}  # by id
        self._latched_publishers: set[str] = set()
        self._poll_time = self._query_time = -math.inf
        self._query_subscription: Any = None
        self._is_query_conclusive = False
        self._retained_samples: set[EstopSample] = set()
        self._state_path = get_state_path(
            config, node.get_fully_qualified_name(), self._topic, node.context.get_domain_id()
        )
        self._stored_state = read_state(self._state_path) if self._state_path else None
        self._store_time = -math.inf
        if self._stored_state is not None:
            self._tracker.restore_state(t, self._stored_state)
        # A reliable subscription recovers a lost message; a best-effort one matches any publisher.
        node.add_subscription(Bool, TOPIC, self._on_message, RELIABLE_ESTOP_QOS)
        self._subscription = node.add_subscription(
            Bool, TOPIC, self._on_message, BEST_EFFORT_ESTOP_QOS
        )
        node.add_subscription(Empty, RESET_TOPIC, self._on_reset, QUEUED_QOS)
        self.reason = self._describe_stop(t)  # empty while the e-stop is released

    def poll(self) -> None:
        """Follow the publishers and the heartbeat. Call it periodically."""
        t, publisher_count = time.monotonic(), self._subscription.get_publisher_count()
        if publisher_count != len(self._publisher_names) or (
            (publisher_count or self.reason) and t - self._poll_time >= GRAPH_POLL_PERIOD
        ):
            self._update_publishers(t)
            self._update_query(t)
            self._update_reason(t)
        elif self._config.estop_timeout:
            self._update_reason(t)

    def _on_message(self, message: Any, info: Any) -> None:
        self._handle_sample(_create_sample(message, info), compute_queue_time(info), False)

    def _on_retained_message(self, message: Any, info: Any) -> None:
        self._retained_samples.add(sample := _create_sample(message, info))
        # A new message also reaches the other subscriptions, whose copy takes precedence.
        self._node.defer_callback(lambda: self._handle_sample(sample, 0.0, True))

    def _on_reset(self, _: Any) -> None:
        self._tracker.reset()
        self._update_reason(time.monotonic())

    def _handle_sample(self, sample: EstopSample, age: float, is_retained: bool) -> None:
        self._update_publishers(t := time.monotonic())
        self._tracker.handle_sample(t, sample, age, is_retained)
        self._update_reason(t)

    def _update_publishers(self, t: float) -> None:
        endpoints = {
            bytes(endpoint.endpoint_gid).hex(): endpoint
            for endpoint in self._node.get_publishers_info_by_topic(self._topic)
            if endpoint.topic_type == "std_msgs/msg/Bool"
        }
        self._poll_time = t
        self._publisher_names = {key: endpoint.node_name for key, endpoint in endpoints.items()}
        self._tracker.update_publishers(t, endpoints)
        latched_publishers = {
            key
            for key, endpoint in endpoints.items()
            if endpoint.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
        }
        if latched_publishers - self._latched_publishers:
            self._start_query(t)
        elif not latched_publishers:
            self._end_query()
        self._latched_publishers = latched_publishers

    def _start_query(self, t: float) -> None:
        """Request the retained messages, with a subscription that lasts until they have arrived.

        ROS warns each volatile publisher that a transient-local subscription gets no messages.
        """
        if self._query_subscription is None:
            self._retained_samples = set()
            self._query_subscription = self._node.add_subscription(
                Bool, TOPIC, self._on_retained_message, LATCHED_QOS
            )
            self._is_query_conclusive = self._tracker.is_ambiguous
        self._query_time = t

    def _update_query(self, t: float) -> None:
        if self._query_subscription is not None and t - self._query_time >= MIN_QUERY_DURATION:
            is_complete = len(self._retained_samples) >= len(self._latched_publishers)
            # Only a query that began after the ambiguous false can omit the true before it.
            if is_complete and self._is_query_conclusive:
                self._tracker.handle_retained_samples(
                    self._retained_samples, self._latched_publishers
                )
            if is_complete or (self._tracker.is_ambiguous and not self._is_query_conclusive):
                self._end_query()
        if self._tracker.is_ambiguous and self._latched_publishers and not self._query_subscription:
            self._start_query(t)

    def _end_query(self) -> None:
        if self._query_subscription is not None:
            self._node.destroy_subscription(self._query_subscription)
            self._query_subscription = None

    def _update_reason(self, t: float) -> None:
        previous_reason, self.reason = self.reason, self._describe_stop(t)
        if self.reason != previous_reason:
            self._on_change()
        if self.reason != previous_reason or t - self._store_time >= GRAPH_POLL_PERIOD:
            self._store_state(t)

    def _store_state(self, t: float) -> None:
        state = self._tracker.export_state() if self._tracker.engaged else None
        if self._state_path and state != self._stored_state:
            self._stored_state, self._store_time = state, t
            try:
                write_state(self._state_path, state)
            except OSError as error:
                self._node.get_logger().error(
                    f"{self._state_path}: cannot store the e-stop ({error.strerror}), so a restart "
                    "loses its state; set state_directory to a writable directory",
                    throttle_duration_sec=30.0,
                )

    def _describe_stop(self, t: float) -> str:
        if self._tracker.engaged:
            names = {self._publisher_names[key] for key in self._tracker.get_engaged_publishers()}
            publisher = f" from {' or '.join(sorted(names))}" if names else ""
            return (
                f"the e-stop is engaged; to release it, publish false on {self._topic}{publisher}, "
                f"or std_msgs/Empty on {self._node.resolve_topic_name(RESET_TOPIC)}"
            )
        timeout, expected_count = self._config.estop_timeout, self._config.estop_heartbeats
        if timeout and (count := self._tracker.count_heartbeats(t - timeout)) < expected_count:
            return (
                f"{self._topic}: {count} of {expected_count} e-stop heartbeats within "
                f"estop_timeout ({timeout:g} s); publish false repeatedly"
            )
        return ""


def _create_sample(message: Any, info: Any) -> EstopSample:
    sequence_number = info["publication_sequence_number"] or 0
    return EstopSample(message.data, info["source_timestamp"], sequence_number)
