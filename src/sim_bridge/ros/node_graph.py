"""Node graph of a scenario, shared by `nsc run` and sim.launch.py."""

import re
from collections.abc import Mapping
from pathlib import Path

from node_models.ros.node_graph import create_policy_spec, create_single_robot_policy_spec
from node_safety_controller.cli import SIMULATED_FLAG
from node_safety_controller.config.validation import NonNegative, Settings
from node_safety_controller.errors import InputError
from node_safety_controller.ros.node_spec import NodeSpec, create_filter_spec

from ..report.output_files import BAG_DIRECTORY, create_run_directory, prepare_output_directory
from ..scenario.loader import Scenario, load_scenario
from ..scenario.placement import sample_layout
from ..scenario.schema import MAX_ROBOTS
from ..tasks.path_following import get_driver_options
from .launch_arguments import parse_launch_options


def assign_peer_ids(scenario: Scenario) -> list[int]:
    """Return each robot's peer id. The filters in one process have consecutive ids."""
    config_count = len(scenario.configs)
    return [i % config_count * MAX_ROBOTS + i // config_count for i in range(len(scenario.robots))]


def _get_recorded_topics(scenario: Scenario) -> dict[str, str]:
    """Return the message type of each recorded topic."""
    topics = {
        "/target": "geometry_msgs/msg/PoseStamped",
        "/obstacles": "sensor_msgs/msg/PointCloud2",
        "/peers": "sensor_msgs/msg/PointCloud2",
        "/diagnostics": "diagnostic_msgs/msg/DiagnosticArray",
    }
    if scenario.spec.follows_path:
        topics[f"/{scenario.robots[0]}/plan"] = "nav_msgs/msg/Path"
    for index, robot in enumerate(scenario.robots):
        command_type = (
            "Twist" if scenario.get_config(index).command_type == "twist" else "TwistStamped"
        )
        topics[f"/{robot}/odom"] = "nav_msgs/msg/Odometry"
        topics[f"/{robot}/scan"] = "sensor_msgs/msg/LaserScan"
        topics[f"/{robot}/cmd_vel_nominal"] = f"geometry_msgs/msg/{command_type}"
        topics[f"/{robot}/cmd_vel"] = f"geometry_msgs/msg/{command_type}"
    return topics


def create_scenario_graph(
    scenario: Scenario,
    duration: float | None,
    output_directory: Path | None = None,
    gui: bool = False,
) -> list[NodeSpec]:
    """Return the node specs, simulator first. If `duration` is None, it runs until stopped."""
    if (radio := scenario.spec.fleet.radio).position_error or radio.clock_offset:
        raise InputError(
            f"{scenario.path}: fleet.radio: live nodes share one clock and one frame; "
            "use `nsc eval`, or remove position_error and clock_offset"
        )
    simulator_parameters = {
        "scenario": str(scenario.path),
        "duration": duration,
        "wait_for_fleet": True,
        "gui": gui,
        "out": str(output_directory.absolute()) if output_directory else None,
    }
    nodes, config_count = [NodeSpec("sim_bridge", simulator_parameters)], len(scenario.configs)
    if scenario.spec.follows_path:
        options = get_driver_options(scenario, sample_layout(scenario, scenario.spec.seed))
        options["checkpoint"] = str(scenario.checkpoint)
        nodes.append(
            create_single_robot_policy_spec(scenario.configs[0], scenario.robots[0], **options)
        )
    elif scenario.checkpoint:
        policy_parameters = scenario.spec.policy.model_dump() | {
            "checkpoint": str(scenario.checkpoint)
        }
        nodes.append(
            create_policy_spec(scenario.configs[0], robots=scenario.robots, **policy_parameters)
        )
    # One process per filter config: LOCALHOST discovery finds at most 32 processes.
    for config_index, config in enumerate(scenario.configs):
        spec = create_filter_spec(config, robots=scenario.robots[config_index::config_count])
        if "peers" in config.sources:
            spec.parameters["peers"]["id"] = assign_peer_ids(scenario)[config_index]
        nodes.append(spec)
    return [node._replace(arguments=(SIMULATED_FLAG,)) for node in nodes]


def create_recorded_graph(
    scenario: Scenario, duration: float, output_directory: Path, gui: bool
) -> list[NodeSpec]:
    """Return the scenario graph plus the `recorder` node, since `nsc run` has no `ros2 bag`."""
    nodes = create_scenario_graph(scenario, duration, output_directory, gui)
    nodes[0].parameters["wait_for_recorder"] = True
    topics = [
        f"{topic}={message_type}" for topic, message_type in _get_recorded_topics(scenario).items()
    ]
    recorder_parameters = {
        "bag": str(output_directory.absolute() / BAG_DIRECTORY),
        "topics": topics,
        "use_sim_time": True,
    }
    return [*nodes, NodeSpec("recorder", recorder_parameters)]


def create_record_command(scenario: Scenario, output_directory: Path) -> list[str]:
    """Return the `ros2 bag record` command. --regex works the same in every ROS distribution."""
    patterns = {
        re.sub(r"\d+", "[0-9]+", topic): None for topic in (*_get_recorded_topics(scenario), "/tf")
    }
    options = ["--use-sim-time", "--regex", f"^({'|'.join(patterns)})$"]
    return [
        "ros2",
        "bag",
        "record",
        "--output",
        str(output_directory.absolute() / BAG_DIRECTORY),
        *options,
    ]


class _LaunchArguments(Settings):
    duration: NonNegative
    gui: bool


def create_launch_graph(arguments: Mapping[str, str]) -> tuple[list[NodeSpec], list[list[str]]]:
    """Return the node specs and extra commands for the string `arguments` of sim.launch.py."""
    scenario, record = load_scenario(arguments["scenario"]), arguments["record"]
    sample_layout(scenario, scenario.spec.seed)  # validate before any process starts
    options = parse_launch_options(_LaunchArguments, arguments, "sim.launch.py")
    output_directory = None
    if record.lower() in ("true", "1"):
        output_directory = create_run_directory(scenario.path.stem)
    elif record.lower() not in ("false", "0"):
        output_directory = prepare_output_directory(Path(record).expanduser())
    nodes = create_scenario_graph(scenario, options.duration or None, output_directory, options.gui)
    return nodes, [create_record_command(scenario, output_directory)] if output_directory else []
