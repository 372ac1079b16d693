"""The nodes on a robot use only rclpy's public API, which is stable across ROS distributions."""

import ast
from pathlib import Path

import pytest

rclpy = pytest.importorskip("rclpy")

from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode

import node_safety_controller
from node_safety_controller.ros import node_runner
from sim_bridge.ros.executor import PersistentWaitSetExecutor

# import-linter confines rclpy to the ros directories, and keeps sim_bridge out of these two.
SOURCE_DIRECTORY = Path(node_safety_controller.__file__).parents[1]
ROBOT_FILES = [
    path
    for package in ("node_safety_controller", "node_models")
    for path in sorted((SOURCE_DIRECTORY / package / "ros").rglob("*.py"))
]


@pytest.fixture(scope="module")
def private_names():
    """Return the names of rclpy's C bindings, and the private attributes of a node and executor."""
    rclpy.init(context=(context := rclpy.Context()))
    node = LifecycleNode("node", context=context)
    attributes = dir(node) + dir(SingleThreadedExecutor(context=context))
    node.destroy_node()
    context.shutdown()
    bindings = {"handle", "impl", "_rclpy", "_rclpy_pybind11", "rclpy_implementation"}
    return bindings | {name for name in attributes if name[0] == "_" and name[-2:] != "__"}


def collect_names(path):
    """Return every attribute name and every component of an import in the file at `path`.

    The attributes of `self` are left out in a class that cannot be a node: they are its own.
    """
    names = set()
    for statement in ast.parse(path.read_text()).body:
        is_plain_class = isinstance(statement, ast.ClassDef) and not (
            statement.bases or statement.name.endswith("Mixin")
        )
        for node in ast.walk(statement):
            match node:
                case ast.Attribute(value=ast.Name(id="self")) if is_plain_class:
                    pass
                case ast.Attribute(attr=name) | ast.alias(name=name):
                    names.update(name.split("."))
                case ast.ImportFrom(module=str(name)):
                    names.update(name.split("."))
    return names


def test_robot_nodes_use_no_private_rclpy_name(private_names):
    assert len(ROBOT_FILES) > 10
    for path in ROBOT_FILES:
        assert collect_names(path) & private_names == set(), path
    simulation_names = collect_names(SOURCE_DIRECTORY / "sim_bridge/ros/executor.py")
    assert {"impl", "handle"} <= simulation_names & private_names


@pytest.mark.parametrize(
    ("arguments", "expected_class"),
    [
        (["safety_filter"], SingleThreadedExecutor),
        (["safety_filter", "--simulated"], PersistentWaitSetExecutor),
        (["recorder"], PersistentWaitSetExecutor),
    ],
)
def test_only_simulated_nodes_use_fast_executor(call, monkeypatch, arguments, expected_class):
    executor_classes = []

    def record_executor(executor, _):
        executor_classes.append(type(executor))
        raise KeyboardInterrupt

    for executor_class in (SingleThreadedExecutor, PersistentWaitSetExecutor):
        monkeypatch.setattr(executor_class, "spin_once", record_executor)
    monkeypatch.setattr(node_runner, "_build_nodes", lambda *_: [])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    assert call("node", *arguments, "--ros-args")[0] == 130
    assert executor_classes == [expected_class]
