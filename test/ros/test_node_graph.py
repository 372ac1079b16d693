"""Tests of the node graphs that the launch files start."""

import re

import pytest

from node_models.ros.node_graph import create_robot_graph
from node_safety_controller import Config, InputError, load_config
from sim_bridge.ros.isolation import get_isolation_environment


def test_robot_graph_without_policy_contains_only_filter():
    (node,) = create_robot_graph("differential", "", "bot")
    assert (node.executable, node.namespace) == ("safety_filter", "bot")
    assert node.arguments == ()
    assert Config.from_parameters(node.parameters) == load_config("differential")


def test_policy_node_inherits_kinematics_from_config():
    pytest.importorskip("safetensors")
    _, node = create_robot_graph("differential", "chaser", "", device="cpu")
    assert (node.executable, node.arguments) == ("policy", ())
    assert (node.parameters["kinematics"], node.parameters["device"]) == ("differential", "cpu")
    with pytest.raises(InputError, match="add peers"):
        create_robot_graph("differential", "chaser", "", slot="2", slots="4")


def test_simulation_restricts_discovery_to_localhost_despite_environment(monkeypatch):
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
    assert get_isolation_environment()["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


def test_launch_graph_records_every_robot_and_no_other_topics(tmp_path):
    pytest.importorskip("pybullet")
    from sim_bridge.ros.node_graph import create_launch_graph

    launch_arguments = {
        "scenario": "swap",
        "duration": "0",
        "gui": "false",
        "record": str(tmp_path),
    }
    nodes, (command,) = create_launch_graph(launch_arguments)
    assert command[:5] == ["ros2", "bag", "record", "--output", str(tmp_path / "bag")]
    assert "recorder" not in [node.executable for node in nodes]
    assert {node.arguments for node in nodes} == {("--simulated",)}
    topics = ("/robot_11/cmd_vel_nominal", "/robot_0/scan", "/peers", "/tf", "/robot_0/odom/raw")
    assert [bool(re.search(command[-1], topic)) for topic in topics] == [True] * 4 + [False]
