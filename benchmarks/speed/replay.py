"""Replay speed, peak memory and output size, for a bag and for repetitions of that bag.

python -m benchmarks.speed.replay BAG CONFIG
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rosbags.rosbag2 import StoragePlugin, Writer

from node_safety_controller import load_config
from node_safety_controller.bags import open_bag
from node_safety_controller.bags.typestore import get_message_typestore
from sim_bridge.replay.runner import replay_bag
from sim_bridge.report.output_files import MCAP_FILE, REPORT_FILE, write_results


def write_repeated_bag(
    source: Path, target: Path, topics: list[str], repeat_count: int, duration: float
) -> Path:
    typestore, period = get_message_typestore("cdr"), round(duration) + 1
    with (
        open_bag(source) as bag,
        Writer(target, version=9, storage_plugin=StoragePlugin.SQLITE3) as writer,
    ):
        connections = {
            name: writer.add_connection(name, bag.topics[name], typestore=typestore)
            for name in topics
        }
        for time_offset in range(0, repeat_count * period, period):
            for topic, t, message in bag.read_messages(topics):
                if hasattr(message, "header"):
                    message.header.stamp.sec += time_offset
                data = typestore.serialize_cdr(message, bag.topics[topic])
                writer.write(connections[topic], round((t + time_offset) * 1e9), data)
    return target


def measure_replay(bag: Path, config_name: str, output_directory: str, warmup_bag: Path) -> None:
    """Time the replay of `bag`. Call this in a separate process, to isolate its peak memory.

    `warmup_bag` is replayed first, to exclude the startup cost.
    """
    config = load_config(config_name)
    mcap_path = Path(output_directory, MCAP_FILE) if output_directory else None
    replay_bag(warmup_bag, config, mcap=mcap_path)
    wall_time, cpu_time = time.perf_counter(), time.process_time()
    summary, animation = replay_bag(bag, config, mcap=mcap_path)
    if output_directory:
        write_results(Path(output_directory), summary, animation)
    wall_time, cpu_time = time.perf_counter() - wall_time, time.process_time() - cpu_time
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    sizes = (
        [Path(output_directory, name).stat().st_size / 1e6 for name in (REPORT_FILE, MCAP_FILE)]
        if output_directory
        else []
    )
    duration = summary["duration"]
    print(
        f"{duration:6.0f} s  {'--out' if output_directory else '     '}  "
        f"{duration / wall_time:4.0f} x real time  "
        f"({duration / cpu_time:4.0f} x by CPU time)  peak {peak_megabytes:4.0f} MB",
        *(["  report {:.1f} MB, MCAP {:.1f} MB".format(*sizes)] if output_directory else []),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bag", type=Path)
    parser.add_argument("config")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        bag, output_directory = json.loads(args.one)
        return measure_replay(Path(bag), args.config, output_directory, args.bag)
    summary = replay_bag(args.bag, load_config(args.config))[0]
    topics, duration = list(summary["topics"].values()), summary["duration"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        for repeat_count in (1, 10, int(3600 / duration) + 1):
            bag = args.bag
            if repeat_count > 1:
                bag = write_repeated_bag(
                    bag,
                    Path(temporary_directory, str(repeat_count)),
                    topics,
                    repeat_count,
                    duration,
                )
            for output_directory in ("", temporary_directory):
                worker_arguments = json.dumps([str(bag), output_directory])
                subprocess.run([sys.executable, *sys.argv, "--one", worker_arguments], check=True)
    return None


if __name__ == "__main__":
    main()
