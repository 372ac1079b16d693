"""Latency of a robot's safety_filter node over DDS against a bare rclpy echo, or a soak test.

The robot circles a room, with posts on its path and two moving pedestrians.
"""

import argparse
import array
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import psutil
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import LaserScan

from benchmarks.common.timing import (
    format_speedup,
    format_times,
    label_percentiles,
    print_heading,
    print_row,
)
from node_safety_controller.adapters.messages import parse_twist, set_pose, set_twist
from node_safety_controller.cli import SIMULATED_FLAG
from node_safety_controller.config.file_loader import CONFIG, locate_file
from node_safety_controller.ros.node_runner import LATEST_QOS, QUEUED_QOS, SPIN_TIMEOUT, NodeMixin
from sim_bridge.ros.executor import PersistentWaitSetExecutor
from sim_bridge.ros.isolation import get_isolation_environment
from sim_bridge.sensors.ray_casting import cast_rays

# An echo node with the filter's QoS profiles.
ECHO_SCRIPT = """
import rclpy
from geometry_msgs.msg import Twist
from rclpy.qos import QoSProfile, ReliabilityPolicy
rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
node = rclpy.create_node("echo")
latest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
publisher = node.create_publisher(Twist, "cmd_vel", 10)
node.create_subscription(Twist, "cmd_vel_nominal", lambda twist: publisher.publish(twist), latest)
rclpy.spin(node)
"""
FILTER_COMMAND = ["-m", "node_safety_controller", "node", "safety_filter"]
FILTER_CONFIG_PATH = locate_file("holonomic", CONFIG)
FILTER_ROS_ARGUMENTS = ["--ros-args", "--params-file", str(FILTER_CONFIG_PATH)]
FILTER_ARGUMENTS = [*FILTER_COMMAND, *FILTER_ROS_ARGUMENTS]
NODE_ARGUMENTS = {
    "Bare rclpy echo": ["-c", ECHO_SCRIPT, "--ros-args"],
    "`safety_filter` on a robot": FILTER_ARGUMENTS,
    "`safety_filter` in a simulation": [*FILTER_COMMAND, SIMULATED_FLAG, *FILTER_ROS_ARGUMENTS],
}
STARTUP_TIMEOUT = 300.0  # s; the first response may require compilation
BEAM_COUNT, SCAN_RATE = 360, 20.0
ORBIT_RADIUS, SPEED = 3.0, 1.0  # m and m/s, of the nominal trajectory
WALLS = np.array(
    [(6 * math.cos(a), 6 * math.sin(a), a, 0.2, 12) for a in np.arange(4) * math.pi / 2]
)


def create_discs(angles: Any, distance: Any) -> Any:
    zeros = np.zeros(len(angles))
    return np.column_stack(
        (distance * np.cos(angles), distance * np.sin(angles), zeros, zeros, zeros + 0.2)
    )


POSTS = create_discs(np.arange(1.0, 6.0), ORBIT_RADIUS + np.resize((0.3, -0.3), 5))


class BenchmarkNode(NodeMixin, Node):
    """The measuring node.

    It uses `PersistentWaitSetExecutor`, because overhead added to both latencies would bias their
    ratio toward 1.
    """

    def __init__(self) -> None:
        super().__init__("benchmark")
        self.wait_set_executor = PersistentWaitSetExecutor()
        self.wait_set_executor.add_node(self)


class Robot:
    """A mock base and policy for one node. The base follows the last command without yawing."""

    def __init__(
        self, benchmark_node: BenchmarkNode, namespace: str, process: subprocess.Popen[bytes]
    ) -> None:
        self._benchmark_node, self.process = benchmark_node, psutil.Process(process.pid)
        self._nominal_publisher = benchmark_node.add_publisher(
            Twist, f"{namespace}/cmd_vel_nominal"
        )
        self._odom_publisher = benchmark_node.add_publisher(
            Odometry, f"{namespace}/odom", LATEST_QOS
        )
        self._scan_publisher = benchmark_node.add_publisher(
            LaserScan, f"{namespace}/scan", LATEST_QOS
        )
        benchmark_node.add_subscription(Twist, f"{namespace}/cmd_vel", self._on_command, QUEUED_QOS)
        self._position, self._command = np.array((ORBIT_RADIUS, 0.0)), (0.0, 0.0, 0.0)
        self._time = self._last_scan_time = time.perf_counter()
        self._rng, self._request_count = np.random.default_rng(0), 0
        self.distance = 0.0  # m
        self.command_times: list[float] = []  # the wall time at which each command was sent
        self.first_command_info: dict[str, Any] = {}  # rclpy's message info

    def _on_command(self, message: Any, info: Any) -> None:
        self._command = parse_twist(message)
        self.first_command_info = self.first_command_info or info
        self.command_times.append(info["source_timestamp"] * 1e-9)

    def publish_sensors(self) -> None:
        t, odom = time.perf_counter(), Odometry()
        displacement, self._time = (t - self._time) * np.array(self._command[:2]), t
        self._position += displacement
        self.distance += math.hypot(*displacement)
        set_pose(odom.pose.pose, *self._position.tolist())
        set_twist(odom.twist.twist, (*self._command[:2], 0.0))
        self._odom_publisher.publish(odom)
        if int(t * SCAN_RATE) != int(self._last_scan_time * SCAN_RATE):
            self._last_scan_time = t
            pedestrians = create_discs(t * np.array((0.2, -0.25)), np.array((4.5, 5.2)))
            ranges = cast_rays(
                np.append(self._position, 0.0), BEAM_COUNT, np.vstack((POSTS, pedestrians)), WALLS
            )
            noisy_ranges = array.array("f", self._rng.normal(ranges, 0.01).tolist())
            angles = {"angle_min": -math.pi, "angle_increment": math.tau / BEAM_COUNT}
            self._scan_publisher.publish(LaserScan(range_max=20.0, ranges=noisy_ranges, **angles))

    def measure_round_trip(self) -> float:
        """Publish a nominal command; return the latency in s, or inf after a 0.1 s timeout."""
        target_angle = math.atan2(self._position[1], self._position[0]) + 0.4
        nominal_command = Twist()
        target_offset = (
            ORBIT_RADIUS * np.array((math.cos(target_angle), math.sin(target_angle)))
            - self._position
        )
        self._request_count += 1
        # The yaw rate in rad/s identifies the command: the filter does not modify it for a disc.
        yaw_rate_tag = 1e-4 * (1 + self._request_count % 50)
        set_twist(
            nominal_command,
            (*(SPEED * target_offset / math.hypot(*target_offset)).tolist(), yaw_rate_tag),
        )
        send_time = time.perf_counter()
        self._nominal_publisher.publish(nominal_command)
        while abs(self._command[2] - yaw_rate_tag) > 1e-6:
            if time.perf_counter() > send_time + 0.1:
                return math.inf
            self._benchmark_node.wait_set_executor.spin_once(SPIN_TIMEOUT)
        return time.perf_counter() - send_time

    def format_memory(self) -> str:
        return f"{self.process.memory_info().rss / 1e6:.1f}"


@contextmanager
def start_node(
    benchmark_node: BenchmarkNode, namespace: str, arguments: list[str]
) -> Iterator[tuple[Robot, float]]:
    """Start a node process; yield its `Robot` and the time in s to its first response."""
    start_time = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments, "-r", f"__ns:={namespace}"]) as process:
        try:
            robot = Robot(benchmark_node, namespace, process)
            while robot.publish_sensors() or robot.measure_round_trip() == math.inf:
                if process.poll() is not None or time.perf_counter() > start_time + STARTUP_TIMEOUT:
                    sys.exit(
                        f"{namespace}: node exited or gave no response within {STARTUP_TIMEOUT:g} s"
                    )
            yield robot, time.perf_counter() - start_time
        finally:
            process.terminate()


def wait_for_ticks(period: float, duration: float) -> Iterator[int]:
    """Sleep until each multiple of `period` and yield its index, skipping missed ticks."""
    start_time = time.perf_counter()
    while (tick := math.ceil((time.perf_counter() - start_time) / period)) <= round(
        duration / period
    ):
        time.sleep(max(start_time + tick * period - time.perf_counter(), 0.0))
        yield tick


def measure_latency(benchmark_node: BenchmarkNode, duration: float) -> None:
    """Send nominal commands to the nodes in turn, at 50 Hz each, 3 ms after the sensor readings."""
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(start_node(benchmark_node, f"/bot_{i}", arguments))
            for i, arguments in enumerate(NODE_ARGUMENTS.values())
        ]
        times: list[list[float]] = [[] for _ in nodes]
        for tick in wait_for_ticks(0.02 / len(nodes), duration + 1.0):
            robot, _ = nodes[node_index := tick % len(nodes)]
            robot.publish_sensors()
            time.sleep(0.003)
            times[node_index].append(robot.measure_round_trip())
        request_times = [np.array(samples[50:]) for samples in times]  # discard the first second
        response_times = [samples[np.isfinite(samples)] for samples in request_times]
        columns = (label_percentiles("Latency (ms)", "Ratio to bare echo"), "Responses", "Requests")
        print_heading("Node", "First response (s)", "Memory (MB)", *columns)
        for name, (robot, first_response_time), samples, requests in zip(
            NODE_ARGUMENTS, nodes, response_times, request_times, strict=True
        ):
            cells = (
                format_times(samples, 1e-3),
                format_speedup(samples, response_times[0]),
                len(samples),
                len(requests),
            )
            print_row(name, f"{first_response_time:.1f}", robot.format_memory(), *cells)


def run_soak_test(benchmark_node: BenchmarkNode, total_duration: float) -> None:
    """Send odometry and nominal commands at 100 Hz; print a row per tenth of `total_duration`."""
    diagnostics: dict[str, str] = {}

    def on_report(report: Any) -> None:
        diagnostics.update((item.key, item.value) for item in report.status[0].values)

    benchmark_node.add_subscription(DiagnosticArray, "/diagnostics", on_report, QUEUED_QOS)
    with start_node(benchmark_node, "/bot", [*FILTER_ARGUMENTS, "-p", "rate:=100.0"]) as (robot, _):

        def drive_robot(duration: float) -> dict[str, int]:
            robot.command_times, robot.distance = robot.command_times[-1:], 0.0
            for _ in wait_for_ticks(0.01, duration):
                robot.publish_sensors()
                robot.measure_round_trip()
            return {
                key: int(diagnostics[key])
                for key in ("missed_ticks", "fault_ticks", "interventions")
            }

        previous_counters = drive_robot(2.0)
        counts = ("Missed ticks", "Fault ticks", "Interventions")
        print_heading(
            "End time (s)", "Commands", "Longest gap (ms)", *counts, "Distance (m)", "Memory (MB)"
        )
        for interval_index in range(1, 11):
            counters = drive_robot(total_duration / 10)
            gaps = np.diff(robot.command_times)
            counts = [counters[key] - previous_counters[key] for key in counters]
            end_time = f"{interval_index * total_duration / 10:g}"
            longest_gap = f"{1e3 * gaps.max():.1f}"
            previous_counters = counters
            print_row(
                end_time,
                len(gaps),
                longest_gap,
                *counts,
                f"{robot.distance:.0f}",
                robot.format_memory(),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=50.0, help="latency test duration in s")
    parser.add_argument(
        "--soak", type=float, metavar="SECONDS", help="run a 100 Hz soak test instead"
    )
    args = parser.parse_args()
    os.environ.update(get_isolation_environment(), ROS_DOMAIN_ID="87")
    cast_rays(np.zeros(3), 1, POSTS, WALLS)  # trigger compilation before timing
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    try:
        if args.soak:
            run_soak_test(BenchmarkNode(), args.soak)
        else:
            measure_latency(BenchmarkNode(), args.seconds)
    finally:
        rclpy.shutdown()


if __name__ == "__main__":
    main()
