"""A harness that runs a node in a subprocess and mocks its robot over real DDS."""

import subprocess
import sys
import time

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import LaserScan

from node_safety_controller.adapters.messages import parse_command
from node_safety_controller.config.file_loader import CONFIG, locate_file
from node_safety_controller.ros.node_runner import LATEST_QOS
from node_safety_controller.ros.publishers import create_disc_cloud, make_stamp

FILTER_NODE_ARGUMENTS = ("-m", "node_safety_controller", "node", "safety_filter")
WAIT_TIMEOUT = 90  # s; covers a first compilation on a busy machine


def create_healthy_messages():
    odom = Odometry(child_frame_id="base_link")
    odom.header.frame_id = "odom"
    scan = LaserScan(angle_increment=0.1, range_max=9.0, ranges=[3.0] * 63)
    scan.header.frame_id = "laser"
    nominal_command = Twist()
    nominal_command.linear.x = 0.2
    return {"odom": odom, "scan": scan, "cmd_vel_nominal": nominal_command}


class NodeHarness:
    """A mock robot and policy. Best-effort publishers repeat each entry of `messages`."""

    def __init__(self, node, directory):
        self.node, self.directory, self.process = node, directory, None
        self.executor = SingleThreadedExecutor(context=node.context)
        self.executor.add_node(node)
        self.messages = create_healthy_messages()
        self.publishers, self.speed, self.command_count, self.diagnostic_message = {}, None, 0, ""
        self.last_command, self.diagnostic_values, self.speeds = None, {}, []
        self.follows_commands, self.clock, self.odom_time = True, None, 0.0
        node.create_subscription(DiagnosticArray, "/diagnostics", self.on_diagnostics, 10)
        node.create_timer(0.02, self.publish)

    def start(
        self,
        *options,
        edit=("", ""),
        command_type=Twist,
        topic="cmd_vel",
        program=FILTER_NODE_ARGUMENTS,
        remappings=(),
    ):
        self.node.create_subscription(command_type, topic, self.on_command, 100)
        self.follows_commands = topic == "cmd_vel"
        text = (
            locate_file("differential", CONFIG)
            .read_text()
            .replace("[0.0, 0.0, 0.0]", "[0.1, 0, 0]")
        )
        (self.directory / "robot.yaml").write_text(text.replace(*edit), "utf-8-sig", newline="\r\n")
        command = [sys.executable, *program]
        command += [
            "--ros-args",
            "--params-file",
            self.directory / "robot.yaml",
            "-r",
            "__ns:=/bot",
        ]
        with (self.directory / "log").open("w") as log:
            parameters = [part for option in options for part in ("-p", option)]
            parameters += [part for remapping in remappings for part in ("-r", remapping)]
            self.process = subprocess.Popen([*command, *parameters], stderr=log)

    def start_driving(self, *options, **start_options):
        self.start(*options, **start_options)
        self.wait_until(lambda: self.speed == pytest.approx(0.2))

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def move_base(self):
        """Make the odometry follow the last command, on `clock` if a test simulates time."""
        t = self.clock or time.monotonic()
        dt, self.odom_time = min(max(t - self.odom_time, 0.0), 0.5), t
        if odom := self.messages.get("odom"):
            odom.pose.pose.position.x += odom.twist.twist.linear.x * dt
            if self.follows_commands:
                odom.twist.twist.linear.x = self.speed or 0.0

    def place_obstacle(self, distance):
        """Hold the base, and publish a disc of radius 0.25 m `distance` ahead. Return its x."""
        self.follows_commands, self.messages["odom"].twist.twist.linear.x = False, 0.0
        x = self.messages["odom"].pose.pose.position.x + distance
        self.messages["obstacles"] = create_disc_cloud(make_stamp(0), "odom", [x, 0, 0, 0, 0.25], 0)
        return x

    def publish(self):
        self.move_base()
        for topic, message in self.messages.items():
            if topic not in self.publishers:
                self.publishers[topic] = self.node.create_publisher(
                    type(message), topic, LATEST_QOS
                )
            self.publishers[topic].publish(message)

    def on_command(self, message):
        self.speed = parse_command(message)[0][0]
        self.speeds.append(self.speed)
        self.command_count += 1
        self.last_command = message

    def on_diagnostics(self, message):
        if message.status[0].name != "/bot/safety_filter":
            return
        self.diagnostic_message = message.status[0].message
        self.diagnostic_values = {pair.key: pair.value for pair in message.status[0].values}

    def wait_until(self, condition):
        deadline = time.monotonic() + WAIT_TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, (
                f"{self.speed=} {self.diagnostic_message=} {self.log}"
            )
            self.executor.spin_once(0.05)

    def spin_for(self, duration):
        """Spin for `duration` seconds, and return the speeds that were commanded."""
        start_index, deadline = len(self.speeds), time.monotonic() + duration
        self.wait_until(lambda: time.monotonic() > deadline)
        return self.speeds[start_index:]

    def expect_steady_zeros(self, expected_text):
        self.wait_until(lambda: abs(self.speed if self.command_count else 1) < 1e-9)
        self.wait_until(lambda: expected_text in self.diagnostic_message)
        initial_count = self.command_count
        self.wait_until(lambda: self.command_count > initial_count + 10)
        assert self.speed == pytest.approx(0, abs=1e-9)
