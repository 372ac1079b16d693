"""Loads the kernels of each feature that a filter uses, so that no tick waits for the compiler."""

import gc
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ..array_types import ZERO
from ..cbf.controller import propose_command
from ..cbf.solvers import solve_qp
from ..cbf.zone_contacts import compute_barrier_contacts, compute_min_barrier_value
from ..config.parameters import Config
from ..guidance.behavior_selector import select_goal
from ..jit.callbacks import invoke_callback
from ..jit.compile_events import install_compile_listener, log_compilation
from ..jit.stages import load_stage
from ..model.barriers import evaluate_barriers
from ..model.transforms import create_transform_matrix
from ..peers.peer_source import build_peer_boundaries
from ..perception.discs import NO_DISCS, transform_discs
from ..perception.odometry import update_odometry
from ..perception.scan import integrate_pending_scan, read_scan
from ..safety.barrier_check import find_violated_barrier
from ..safety.braking_check import find_violated_disc
from ..safety.stopping_paths import sample_declared_stop, sample_stopping_set
from ..safety.verifier import verify_command
from .obstacle_collection import collect_obstacles
from .tick import run_tick

_ROBOT = {
    "kinematics": "holonomic",
    "radius": 0.2,
    "delay": 0.1,
    **dict.fromkeys(("max_speed", "max_yaw_rate", "max_accel", "max_yaw_accel"), 1.0),
}
_DISCS = [[2.0, 0.0, -1.0, 0.0, 0.2]]


class _Feature(NamedTuple):
    """Stages to load; and a sample call, which loads the smaller kernels that Python calls."""

    stages: tuple[Callable[..., Any], ...]
    parameters: dict[str, Any] = {}  # noqa: RUF012
    run_sample: Callable[[Any], object] = lambda safety_filter: None


def _warm_up_cloud(safety_filter: Any) -> None:
    safety_filter.update_cloud(0.0, [[1.0, 1.0, 1.0]])
    safety_filter.update_cloud(0.0, [])
    safety_filter._monitors["cloud"].set_fault("")


def _warm_up_peers(safety_filter: Any) -> None:
    safety_filter.update_peers(0.0, _DISCS)
    safety_filter.forget_peers()
    safety_filter.update_peers(0.0, _DISCS, ids=[0])


def _warm_up_obstacles(safety_filter: Any) -> None:
    safety_filter.update_obstacles(0.0, _DISCS)
    transform_discs(NO_DISCS, create_transform_matrix(ZERO))


# The four types of source, and what else a configuration may leave out.
FEATURES = {
    "tick": _Feature(
        (
            update_odometry,
            collect_obstacles,
            select_goal,
            solve_qp,
            sample_declared_stop,
            sample_stopping_set,
            propose_command,
            find_violated_disc,
            verify_command,
            run_tick,
        )
    ),
    "scan": _Feature(
        (read_scan, integrate_pending_scan),
        {"scan": {"mount": ZERO}},
        lambda safety_filter: safety_filter.update_scan(0.0, [0.6], 0.0, 0.1, 0.0, 1.0),
    ),
    "cloud": _Feature((), {"cloud": {"mount": ZERO}}, _warm_up_cloud),
    "peers": _Feature((build_peer_boundaries,), {}, _warm_up_peers),
    "obstacles": _Feature((), {}, _warm_up_obstacles),
    "barriers": _Feature(
        (
            evaluate_barriers,
            compute_barrier_contacts,
            compute_min_barrier_value,
            find_violated_barrier,
        ),
        {"keep_in": "[[-9, -9], [9, -9], [0, 9]]"},
    ),
    "callbacks": _Feature(
        (invoke_callback,),
        {"solver": "daqp"},
        lambda safety_filter: safety_filter.add_barrier("line", lambda x, y, yaw: 0.1 - x),
    ),
}
_lock = threading.RLock()  # a feature's sample filter loads features in turn
_started_features: set[str] = set()


def load_feature(name: str, create_filter: Callable[[Config], Any]) -> None:
    """Load or compile every kernel of `FEATURES[name]`, once for each process."""
    with _lock:
        if name in _started_features:
            return
        _started_features.add(name)
        was_collecting = gc.isenabled()
        gc.disable()  # full collections take a tenth of a compilation, and stall other threads
        try:
            with install_compile_listener(log_compilation):
                _run_sample_filter(FEATURES[name], create_filter)
        except BaseException:
            _started_features.discard(name)
            raise
        finally:
            if was_collecting:
                gc.enable()


def _run_sample_filter(feature: _Feature, create_filter: Callable[[Config], Any]) -> None:
    for stage in feature.stages:
        load_stage(stage)
    parameters = {"robot": _ROBOT, "sources": [], **feature.parameters}
    safety_filter = create_filter(Config.from_parameters(parameters))
    safety_filter.update_odometry(0.0, ZERO, (1.0, 0.0, 0.0), position_stddev=0.01)
    feature.run_sample(safety_filter)
    safety_filter.step(0.1, (1.0, 0.0, 0.0))
    safety_filter.overrule(ZERO)
    safety_filter.announcement()
    safety_filter.surroundings()
    safety_filter.get_input_ages(0.1)
    safety_filter.estop = safety_filter.estop
    safety_filter.update_odometry(0.2, (9.0, 0.0, 0.0), ZERO)  # from here on, every fault path
    safety_filter.step(9.0, ZERO)
    safety_filter.step(float("nan"), ZERO)
    safety_filter.step(-9.0, ZERO)
    safety_filter.reject_reading(0.0, "odom", "sample")
