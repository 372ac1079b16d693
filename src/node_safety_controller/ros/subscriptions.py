"""The filter node's sensor subscriptions, and its announcements to its peers."""

import math
from functools import partial
from typing import Any

import sensor_msgs.msg
from nav_msgs.msg import Odometry
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import PointCloud2

from ..adapters.message_router import MessageRouter
from ..filter import SafetyFilter
from .host_identity import compute_default_peer_id
from .node_runner import LATCHED_QOS, LATEST_QOS, QUEUED_QOS
from .publishers import TFMessage, create_disc_cloud
from .shared_entities import SharedEntities

LATEST_RELIABLE_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE)


class SensorSubscriptions:
    def __init__(
        self,
        node: Any,
        safety_filter: SafetyFilter,
        robot_index: int = 0,
        shared_entities: SharedEntities | None = None,
    ) -> None:
        shared_entities = shared_entities or SharedEntities()
        self.router = MessageRouter(safety_filter)
        self._node, self._config = node, safety_filter.config
        self._last_announcement_time = -math.inf
        self._announcement_publishers: dict[str, Any] = {}
        self._cloud_subscriptions: dict[str, Any] = {}
        node.add_subscription(Odometry, "odom", self._on_odometry)
        if TFMessage is not None:
            for topic, callback, qos in (
                ("/tf", self._on_transforms, QUEUED_QOS),
                ("/tf_static", self._on_static_transforms, LATCHED_QOS),
            ):
                shared_entities.add_subscription(node, TFMessage, topic, callback, qos)
        for name, source in self._config.blocks.items():
            if source.type == "cloud":
                self._cloud_subscriptions[name] = self._subscribe_to_cloud(name, LATEST_QOS)
            else:
                message_type = getattr(sensor_msgs.msg, source.spec.message_name)
                qos = QUEUED_QOS if source.type == "peers" else LATEST_QOS
                shared_entities.add_subscription(
                    node, message_type, source.topic, partial(self._on_reading, name), qos
                )
            if source.type == "peers":
                default_id = compute_default_peer_id(
                    node.get_fully_qualified_name(), node.context.get_domain_id()
                )
                self.router.own_ids[name] = (
                    default_id if source.id is None else source.id + robot_index
                )
                # In shadow mode, the robot need not move as announced.
                if source.announce and not self._config.shadow:
                    self._announcement_publishers[name] = node.add_publisher(
                        PointCloud2, source.topic
                    )

    def match_reliability(self) -> None:
        """Subscribe reliably to each cloud whose publishers are all reliable.

        A large cloud spans many packets, and without retransmission one lost packet drops it.
        """
        for name, subscription in self._cloud_subscriptions.items():
            endpoints = self._node.get_publishers_info_by_topic(subscription.topic_name)
            offered_reliabilities = {endpoint.qos_profile.reliability for endpoint in endpoints}
            qos = (
                LATEST_RELIABLE_QOS
                if offered_reliabilities == {ReliabilityPolicy.RELIABLE}
                else LATEST_QOS
            )
            if subscription.qos_profile.reliability != qos.reliability:
                self._cloud_subscriptions[name] = self._subscribe_to_cloud(name, qos)
                self._node.destroy_subscription(subscription)

    def _subscribe_to_cloud(self, name: str, qos: Any) -> Any:
        topic = self._config.blocks[name].topic
        return self._node.add_subscription(PointCloud2, topic, partial(self._on_reading, name), qos)

    def _on_transforms(self, message: Any) -> None:
        self.router.tf_buffer.update(message.transforms, self._node.get_time())

    def _on_static_transforms(self, message: Any) -> None:
        self.router.tf_buffer.update(message.transforms)

    def _on_reading(self, name: str, message: Any) -> None:
        self.router.handle_message(name, self._node.get_time(), message)

    def _on_odometry(self, message: Any) -> None:
        self.router.handle_message("odom", t := self._node.get_time(), message)
        if (
            self._announcement_publishers
            and self.router.latest_odometry is not None
            and abs(t - self._last_announcement_time) >= 0.9 / self._config.rate
        ):
            self._last_announcement_time = t
            self._publish_announcement(message)

    def _publish_announcement(self, odom: Any) -> None:
        if announcement := self.router.get_announcement():
            for name, publisher in self._announcement_publishers.items():
                own_id = self.router.own_ids[name]
                publisher.publish(create_disc_cloud(odom.header.stamp, *announcement, own_id))
