import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import settings

from node_safety_controller import Config, SafetyFilter
from node_safety_controller.cli import main
from node_safety_controller.config.parameters import Robot

# Isolate the tests from real robots and from other running simulations.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
_worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_run_id = os.getppid() if "PYTEST_XDIST_WORKER" in os.environ else os.getpid()
os.environ["ROS_DOMAIN_ID"] = str(20 + (_run_id + _worker_index) % 80)
for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "NSC_SIM_DISCOVERY_RANGE"):
    os.environ.pop(name, None)

# The workers inherit these. Their idle BLAS threads would otherwise spin on each other's cores.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROBOT = {
    "kinematics": "holonomic",
    "radius": 0.2,
    "max_speed": 1.0,
    "max_yaw_rate": 2.0,
    "max_accel": 2.0,
    "max_yaw_accel": 4.0,
    "delay": 0.1,
}
ACKERMANN = {"wheelbase": 0.33, "max_steer": 0.4, "max_steer_rate": 3.0}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the ROS tests serially on one worker, since each starts several real-time processes."""
    for item in items:
        if item.path.parent.name == "ros":
            item.add_marker(pytest.mark.xdist_group("ros"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use one more worker than there are cores, since that of the ROS tests mostly waits."""
    return len(os.sched_getaffinity(0)) + 1


def pytest_runtest_setup(item):
    """Let the real-time processes of the ROS tests preempt the other workers."""
    if "PYTEST_XDIST_WORKER" in os.environ and item.path.parent.name != "ros":
        os.setpriority(os.PRIO_PROCESS, 0, max(os.getpriority(os.PRIO_PROCESS, 0), 15))


@pytest.fixture(scope="session")
def make_config():
    """Return a Config factory, whose keywords are `robot` keys or top-level keys."""

    def create_config(**overrides):
        robot = ROBOT | (ACKERMANN if overrides.get("kinematics") == "ackermann" else {})
        robot |= {key: overrides.pop(key) for key in Robot.model_fields if key in overrides}
        if robot.get("footprint"):
            del robot["radius"]
        return Config.from_parameters({"robot": robot, "scan": {"mount": [0, 0, 0]}, **overrides})

    return create_config


@pytest.fixture(scope="session")
def make_filter(make_config):
    return lambda **overrides: SafetyFilter(make_config(**overrides))


@pytest.fixture(scope="session")
def wall_scan():
    """Return a factory of update_scan arguments: a wall at `distance`, normal to `bearing`."""

    def create_scan(distance, bearing=0.0, beam_count=360):
        incidence_cosines = np.cos(np.linspace(-np.pi, np.pi, beam_count, endpoint=False) - bearing)
        ranges = np.where(
            incidence_cosines > distance / 10,
            distance / np.maximum(incidence_cosines, 1e-9),
            np.inf,
        )
        return ranges, -np.pi, 2 * np.pi / beam_count, 0.05, 12.0

    return create_scan


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Use a private cache directory, so that no test resumes an earlier, unfinished evaluation."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """Run `nsc` in this process, which is faster. Each call returns (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: (main([*map(str, args)]), *capsys.readouterr())


@pytest.fixture
def nsc(tmp_path):
    """Run `nsc` as a subprocess in an empty directory."""

    def run_command(*args):
        command = [sys.executable, "-m", "node_safety_controller", *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run_command
