"""An executor that reuses its wait set, for the nodes of a simulation only.

rclpy's executor enumerates every entity at each wake-up, wraps each callback in a task, and then
wakes itself again, which costs more than a filter tick. This is the only module that bypasses
rclpy's public API; it uses the same internal calls as rclpy's executor. No robot's node uses it.
"""

import inspect
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation

SERVICE_POLL_PERIOD = 0.05  # s


def _create_dispatcher(subscription: Any) -> Callable[[], bool]:
    """Return a function that passes one message to the callback, and returns False if none."""
    take_message = subscription.handle.take_message
    message_type = subscription.msg_type
    raw = subscription.raw
    callback = subscription.callback
    parameters = inspect.signature(callback).parameters.values()
    # A second required parameter receives the message info.
    argument_count = max(sum(parameter.default is parameter.empty for parameter in parameters), 1)

    def dispatch_message() -> bool:
        if message_and_info := take_message(message_type, raw):
            callback(*message_and_info[:argument_count])
        return message_and_info is not None

    return dispatch_message


class DeferredCallbackGroup(ReentrantCallbackGroup):
    """A callback group that never wakes the executor; messages stay queued in DDS until `drain`."""

    def __init__(self) -> None:
        super().__init__()
        self._queues: list[tuple[Callable[[], bool], int]] = []

    def add_entity(self, entity: Any) -> None:
        super().add_entity(entity)
        self._queues.append((_create_dispatcher(entity), entity.qos_profile.depth))

    def can_execute(self, entity: Any) -> bool:
        return False

    def drain(self) -> None:
        for dispatch_message, depth in self._queues:
            for _ in range(depth):  # bounded, so that a fast publisher cannot block the caller
                if not dispatch_message():
                    break


class PersistentWaitSetExecutor(SingleThreadedExecutor):
    """An executor that runs subscriptions, timers and tasks directly. rclpy runs the services."""

    def __init__(self, *, context: Any = None) -> None:
        self._entities_changed, self._next_service_time = True, 0.0
        self._ordered_nodes: dict[Any, None] = {}  # rclpy stores its nodes in an unordered set
        self._queued_tasks: list[Callable[[], None]] = []
        super().__init__(context=context)

    def add_node(self, node: Any) -> bool:
        self._ordered_nodes[node], self._entities_changed = None, True
        return bool(super().add_node(node))

    def wake(self) -> None:
        """Invalidate the wait set. A node calls this after creating or destroying an entity."""
        self._entities_changed = True
        super().wake()

    def create_task(self, callback: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Run `callback` at the end of `spin_once`. Unlike rclpy's, this returns no future."""
        self._queued_tasks.append(partial(callback, *args, **kwargs))

    def spin_once(self, timeout_sec: float) -> None:
        """Wait, dispatch one message per ready subscription in order, then run timers and tasks."""
        if self._entities_changed:
            self._rebuild_wait_set()
        wait_set, wall_time = self._cached_wait_set, time.monotonic()
        wait_set.clear_entities()
        for handle in self._subscriptions:
            wait_set.add_subscription(handle)
        for timer in self._timers:
            wait_set.add_timer(timer.handle)
        # A fleet has hundreds of services, so they are polled only periodically.
        if poll_services := self._has_single_node or wall_time >= self._next_service_time:
            for handle in self._services:
                wait_set.add_service(handle)
        wait_set.wait(round(timeout_sec * 1e9))
        for pointer in wait_set.get_ready_entities("subscription"):
            self._dispatchers[pointer]()
            if self._entities_changed:
                break
        if ready_timers := wait_set.get_ready_entities("timer"):
            for timer in self._timers:
                if (
                    not self._entities_changed
                    and timer.handle.pointer in ready_timers
                    and timer.is_ready()
                ):
                    timer.handle.call_timer()
                    timer.callback()
        if poll_services and wait_set.get_ready_entities("service"):
            super().spin_once(0.0)
        elif poll_services:
            self._next_service_time = wall_time + SERVICE_POLL_PERIOD
        tasks, self._queued_tasks = self._queued_tasks, []
        for task in tasks:
            task()

    def _rebuild_wait_set(self) -> None:
        nodes, self._entities_changed = self._ordered_nodes, False
        subscriptions = [
            subscription
            for node in nodes
            for subscription in node.subscriptions
            if self.can_execute(subscription)
        ]
        self._subscriptions = [subscription.handle for subscription in subscriptions]
        self._dispatchers = {
            subscription.handle.pointer: _create_dispatcher(subscription)
            for subscription in subscriptions
        }
        self._timers = [timer for node in nodes for timer in node.timers]
        self._services = [service.handle for node in nodes for service in node.services]
        self._has_single_node = len(nodes) == 1
        sizes = (len(subscriptions), 0, len(self._timers), 0, len(self._services), 0)
        self._cached_wait_set = rclpy_implementation.WaitSet(*sizes, self.context.handle)
