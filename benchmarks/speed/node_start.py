"""Time from the start of the safety_filter node to its first zero and first filtered command.

DDS discovery sporadically delays the first message that any subscriber receives by up to 3 s, so
the table also has an upper bound on the time at which the node sent its first zero.
"""

import argparse
import os
import tempfile
import time
from typing import Any

import numpy as np
import rclpy

from benchmarks.common.timing import print_heading, print_row
from benchmarks.speed.node_latency import (
    FILTER_ARGUMENTS,
    FILTER_CONFIG_PATH,
    BenchmarkNode,
    start_node,
)
from node_safety_controller import load_config
from sim_bridge.ros.isolation import get_isolation_environment


def bound_first_send_time(info: dict[str, Any], rate: float) -> float:
    """Return an upper bound on the wall time of a publisher's first message, from a later `info`.

    The sequence numbers start at 1, and a timer at `rate` Hz fires at most once in each period.
    Its first call may be late by up to one period, so that period is not subtracted. If the
    middleware gives no sequence number, the bound is the later message's own time.
    """
    earlier_count = (info.get("publication_sequence_number") or 1) - 1
    return info["source_timestamp"] * 1e-9 - max(earlier_count - 1, 0) / rate


def measure_start(benchmark_node: BenchmarkNode, label: str, namespace: str) -> None:
    rate = load_config(FILTER_CONFIG_PATH).rate
    start_time = time.time()
    with start_node(benchmark_node, namespace, FILTER_ARGUMENTS) as (robot, first_response_time):
        info, longest_gap = robot.first_command_info, np.diff(robot.command_times).max(initial=0.0)
    print_row(
        label,
        f"{bound_first_send_time(info, rate) - start_time:.2f}",
        f"{info['received_timestamp'] * 1e-9 - start_time:.2f}",
        f"{longest_gap:.2f}",
        f"{first_response_time:.1f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cache_directories",
        nargs="*",
        metavar="DIRECTORY",
        help="a value of NUMBA_CACHE_DIR; by default, the current cache and then an empty one",
    )
    cache_directories = parser.parse_args().cache_directories
    os.environ.update(get_isolation_environment(), ROS_DOMAIN_ID="88")
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    benchmark_node = BenchmarkNode()
    first_zero_columns = ("First zero sent by (s)", "First zero received (s)")
    print_heading("Cache", *first_zero_columns, "Longest gap (s)", "First filtered command (s)")
    if not cache_directories:
        measure_start(benchmark_node, "Current", "/current")
    with tempfile.TemporaryDirectory() as empty_directory:
        for index, directory in enumerate(cache_directories or [empty_directory]):
            os.environ["NUMBA_CACHE_DIR"] = directory
            measure_start(
                benchmark_node, directory if cache_directories else "Empty", f"/robot_{index}"
            )
    rclpy.shutdown()


if __name__ == "__main__":
    main()
