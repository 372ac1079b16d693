"""Real-time factor of `nsc run` with 32 robots, each with a 360-beam lidar and a 20 Hz filter."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.common.timing import print_heading, print_row

SCENARIO_OVERRIDES = {  # by shipped scenario, the overrides that provide space for the robots
    "swap": ("trips.radius=8",),
    "chase": ("policy.slot_radius=4", "fleet.start=[-6, 0]"),
}
CLOCK_STARTED_MESSAGE = "the clock is running"


def measure_cpu_loads(launcher: subprocess.Popen[str], duration: float) -> dict[str, float]:
    """Return the mean CPU load in cores of each node type over `duration` seconds."""
    node_names = {
        process: process.cmdline()[process.cmdline().index("node") + 1]
        for process in psutil.Process(launcher.pid).children()
    }
    start_time = time.monotonic()
    initial_cpu_times = {process: sum(process.cpu_times()[:2]) for process in node_names}
    with suppress(subprocess.TimeoutExpired):
        launcher.wait(duration)
    cpu_loads = dict.fromkeys(node_names.values(), 0.0)
    for process, name in node_names.items():
        cpu_loads[name] += (sum(process.cpu_times()[:2]) - initial_cpu_times[process]) / (
            time.monotonic() - start_time
        )
    return cpu_loads


def measure_scenario(scenario: str, args: argparse.Namespace) -> None:
    overrides = (
        f"fleet.count={args.robots}",
        f"filter.rate={args.rate}",
        f"lidar.rate={args.rate}",
    )
    command = [sys.executable, "-m", "node_safety_controller", "run", scenario, "--json"]
    command += [f"--set={override}" for override in (*overrides, *SCENARIO_OVERRIDES[scenario])]
    with tempfile.TemporaryDirectory() as output_directory:
        command += ["--duration", str(args.duration), "--out", output_directory]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as launcher:
            log = ""
            while CLOCK_STARTED_MESSAGE not in log and (line := launcher.stderr.readline()):
                log += line
            cpu_loads = (
                measure_cpu_loads(launcher, min(args.duration - 1, 10))
                if CLOCK_STARTED_MESSAGE in log
                else {}
            )
            stdout, remaining_stderr = launcher.communicate()
    if not stdout:
        sys.exit(log + remaining_stderr)
    summary = json.loads(stdout)
    metrics = (summary[key] for key in ("command_rate", "collisions", "fault_ticks"))
    loads_by_node = ", ".join(f"{name} {load:.2f}" for name, load in cpu_loads.items())
    print_row(
        scenario,
        f"{summary['real_time_factor']:.3f}",
        *metrics,
        f"{sum(cpu_loads.values()):.2f}",
        loads_by_node,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scenarios", nargs="+", choices=SCENARIO_OVERRIDES, default=list(SCENARIO_OVERRIDES)
    )
    parser.add_argument("--robots", type=int, default=32)
    parser.add_argument("--rate", type=float, default=20.0, help="filter and lidar rate in Hz")
    parser.add_argument("--duration", type=float, default=20.0, help="simulated time in s")
    args = parser.parse_args()
    headings = ("Real-time factor", "Slowest filter (Hz)", "Collisions", "Fault ticks")
    print_heading("Scenario", *headings, "CPU load (cores)", "By node")
    for scenario in args.scenarios:
        measure_scenario(scenario, args)


if __name__ == "__main__":
    main()
