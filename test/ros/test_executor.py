"""Tests of the executor and of the entities shared within a process, over real DDS."""

import time

import pytest

rclpy = pytest.importorskip("rclpy")

from geometry_msgs.msg import Twist
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Int32

from node_safety_controller.ros.filter_node import FilterNode
from node_safety_controller.ros.node_runner import RELIABLE_QOS, STEADY_CLOCK, NodeMixin
from node_safety_controller.ros.publishers import create_disc_cloud, make_stamp
from node_safety_controller.ros.shared_entities import SharedEntities
from sim_bridge.ros.executor import DeferredCallbackGroup, PersistentWaitSetExecutor


class PublisherNode(NodeMixin, Node):
    def publish_numbers(self, topic, *numbers):
        publisher = self.add_publisher(Int32, topic)
        wait_until(publisher.get_subscription_count, lambda: time.sleep(0.01))
        for number in numbers:
            publisher.publish(Int32(data=number))
        assert publisher.wait_for_all_acked()


def wait_until(condition, poll):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        poll()


@pytest.fixture
def nodes_and_spin():
    """Yield two nodes and a function that runs one iteration of their executor."""
    rclpy.init(context=(context := rclpy.Context()))
    executor = PersistentWaitSetExecutor(context=context)
    nodes = [PublisherNode("node", namespace=name, context=context) for name in "ab"]
    for node in nodes:
        executor.add_node(node)
    yield *nodes, lambda: executor.spin_once(0.05)
    for node in nodes:
        node.destroy_node()
    context.shutdown()


def test_iteration_dispatches_one_message_per_subscription_in_order_then_timers(nodes_and_spin):
    (node_a, node_b, spin_once), received = nodes_and_spin, []
    node_b.add_subscription(
        Int32, "/command", lambda message: received.append(message.data), RELIABLE_QOS
    )
    node_a.add_subscription(
        Int32, "/reading", lambda message: received.append(message.data), RELIABLE_QOS
    )
    node_a.create_timer(1e-6, lambda: received.append("timer"), clock=STEADY_CLOCK)
    node_a.publish_numbers("/command", 3)
    node_a.publish_numbers("/reading", 1, 2)
    spin_once()
    spin_once()
    assert received == [1, 3, "timer", 2, "timer"]


def test_callback_can_replace_ready_subscription(nodes_and_spin):
    (node_a, _, spin_once), received = nodes_and_spin, []

    def replace_subscription(_):
        node_a.destroy_subscription(old_subscription)
        node_a.add_subscription(
            Int32, "new", lambda message: received.append(message.data), RELIABLE_QOS
        )

    node_a.add_subscription(Int32, "first", replace_subscription, RELIABLE_QOS)
    old_subscription = node_a.add_subscription(
        Int32, "old", lambda message: received.append(message.data), RELIABLE_QOS
    )
    node_a.publish_numbers("old", 1)
    node_a.publish_numbers("first", 0)
    spin_once()
    node_a.publish_numbers("new", 2)
    wait_until(lambda: received, spin_once)
    assert received == [2]


def test_deferred_group_queues_messages_until_drained(nodes_and_spin):
    (node_a, _, spin_once), received, deferred_group = nodes_and_spin, [], DeferredCallbackGroup()
    node_a.add_subscription(
        Int32,
        "deferred",
        lambda message: received.append(message.data),
        RELIABLE_QOS,
        callback_group=deferred_group,
    )
    node_a.publish_numbers("deferred", 1, 2, 3)
    spin_once()
    assert received == []
    deferred_group.drain()
    assert received == [1, 2, 3]


def test_nodes_share_a_subscription_only_to_the_same_topic(nodes_and_spin):
    (node_a, node_b, spin_once), received, shared_entities = nodes_and_spin, [], SharedEntities()
    for name, node in (("a", node_a), ("b", node_b)):
        for topic in ("/all", "own"):
            shared_entities.add_subscription(
                node,
                Int32,
                topic,
                lambda message, node_name=name: received.append((node_name, message.data)),
                RELIABLE_QOS,
            )
    node_a.publish_numbers("/all", 1)
    node_a.publish_numbers("/b/own", 2)
    spin_once()
    assert received == [("a", 1), ("b", 1), ("b", 2)]
    assert node_a.count_subscribers("/all") == 1


@pytest.mark.parametrize("executor_class", [SingleThreadedExecutor, PersistentWaitSetExecutor])
@pytest.mark.parametrize("trigger", ["nominal_command", "timer"])
def test_filter_processes_queued_reading_before_tick(make_filter, request, executor_class, trigger):
    rate = 5.0 if trigger == "nominal_command" else 50.0
    safety_filter = make_filter(sources=["cloud"], cloud={"mount": [0] * 6}, rate=rate)
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    request.addfinalizer(rclpy.shutdown)
    node = FilterNode(safety_filter.config, "/queued", 0, SharedEntities())
    request.addfinalizer(node.destroy_node)
    (executor := executor_class()).add_node(node)
    cloud_publisher = node.add_publisher(PointCloud2, "cloud")
    command_publisher = node.add_publisher(Twist, "cmd_vel_nominal")
    node.attach_filter(safety_filter)
    node._check_topic_endpoints()  # re-creates the cloud's subscription, after the command's
    wait_until(cloud_publisher.get_subscription_count, lambda: time.sleep(0.01))
    calls = []
    node._sensor_subscriptions.router.handle_message = lambda name, *_: calls.append(name)
    node._reporter.record_tick = lambda _: calls.append("tick")
    if trigger == "nominal_command":
        command_publisher.publish(Twist())
    cloud_publisher.publish(create_disc_cloud(make_stamp(0), "camera", [1, 0, 0, 0, 0], 0))
    assert cloud_publisher.wait_for_all_acked()
    time.sleep(0.03)  # longer than the period at 50 Hz
    wait_until(lambda: "tick" in calls, lambda: executor.spin_once(0.05))
    assert calls[:2] == ["cloud", "tick"]
