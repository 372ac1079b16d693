"""ROS entities that the nodes of one process share."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from .node_runner import LATEST_QOS


class SharedEntities:
    """One subscription per topic and one timer per period, shared by all nodes.

    A fleet's /peers is therefore received and decoded once. Callbacks must not mutate the message.
    """

    def __init__(self) -> None:
        self._callbacks: dict[tuple[Any, ...], list[Callable[..., None]]] = {}
        self._clock: Any = None

    def share_clock(self, node: Any) -> Any:
        """Return the first node's clock. Call before `node` subscribes to anything but /clock."""
        if self._clock is None:
            self._clock = Node.get_clock(node)
        else:
            for subscription in list(node.subscriptions):
                node.destroy_subscription(subscription)
        return self._clock

    def add_subscription(
        self, node: Any, message_type: Any, topic: str, callback: Any, qos: Any = LATEST_QOS
    ) -> None:
        def dispatch_message(message: Any) -> None:
            for registered_callback in callbacks:
                registered_callback(message)

        key = (node.resolve_topic_name(topic), message_type, id(qos))
        if not (callbacks := self._callbacks.setdefault(key, [])):
            node.add_subscription(message_type, topic, dispatch_message, qos)
        callbacks.append(callback)

    def add_timer(self, node: Any, period: float, callback: Any, clock: Any) -> None:
        def dispatch_timer() -> None:
            for registered_callback in callbacks:
                registered_callback()

        if not (callbacks := self._callbacks.setdefault((period, id(clock)), [])):
            node.create_timer(period, dispatch_timer, clock=clock)
        callbacks.append(callback)
