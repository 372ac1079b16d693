"""Startup time of a new process."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.common.timing import (
    format_times,
    label_percentiles,
    print_heading,
    print_row,
    time_interleaved,
)

CREATE_FILTER_SCRIPT = (
    "from node_safety_controller import *; SafetyFilter(load_config('differential'))"
)
COMMANDS = {
    "Python only": [sys.executable, "-c", ""],
    "`nsc --help`": [Path(sys.executable).with_name("nsc"), "--help"],
    "First `SafetyFilter`, with cached kernels": [sys.executable, "-c", CREATE_FILTER_SCRIPT],
}

if __name__ == "__main__":
    run_command = partial(subprocess.run, check=True, capture_output=True)
    times = time_interleaved(
        {name: partial(run_command, command) for name, command in COMMANDS.items()}, 2.0
    )
    print_heading("Process", label_percentiles("Time (ms)"))
    for name, samples in times.items():
        print_row(name, format_times(samples, 1e-3))
