"""Process supervisor that starts nodes without the `ros2` tool and stops them together."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from node_safety_controller.config.ros_parameters import write_sections
from node_safety_controller.ros.node_spec import NodeSpec
from node_safety_controller.signals import PARENT_VARIABLE, StopSignal

from .isolation import get_isolation_environment

SHUTDOWN_TIMEOUT = 30.0  # s before a node is killed; one that is compiling exits slowly


def start_node(spec: NodeSpec, directory: Path) -> subprocess.Popen[bytes]:
    """Start a node, with its parameter file in `directory`. It exits if this process dies."""
    parameter_file = Path(tempfile.mkdtemp(dir=directory), f"{spec.executable}.yaml")
    write_sections(parameter_file, {"/**": spec.parameters})
    command = [sys.executable, "-m", "node_safety_controller", "node", spec.executable]
    command += [
        *spec.arguments,
        "--ros-args",
        "--params-file",
        str(parameter_file),
        "-r",
        f"__ns:=/{spec.namespace}",
    ]
    environment = os.environ | get_isolation_environment() | {PARENT_VARIABLE: str(os.getpid())}
    # A separate session, so that the terminal's Ctrl-C reaches only this process.
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
    )


def stop_nodes(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.send_signal(signal.SIGTERM)
    for process in processes:
        try:
            process.wait(SHUTDOWN_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def run_graph(
    nodes: Sequence[NodeSpec], stop_signal: StopSignal, is_finished: Callable[[], bool]
) -> tuple[str, int] | None:
    """Run `nodes` until `stop_signal` is set or `is_finished()` is true.

    Return the name and exit code of a node that exits earlier, otherwise None.
    """
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory() as directory:
        try:
            for spec in nodes:
                processes.append(start_node(spec, Path(directory)))
            while not stop_signal and not is_finished():
                for spec, process in zip(nodes, processes, strict=True):
                    if process.poll() is not None and not is_finished():
                        return spec.executable, process.returncode
                time.sleep(0.05)
        finally:
            stop_nodes(processes)
    return None
