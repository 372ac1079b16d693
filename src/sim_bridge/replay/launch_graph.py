"""The processes of replay.launch.py: `ros2 bag play` and a filter node in shadow mode."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from node_safety_controller.bags import open_bag
from node_safety_controller.bags.discovery import resolve_bag_path
from node_safety_controller.bags.typestore import COMMAND_TYPES
from node_safety_controller.config.overrides import apply_overrides
from node_safety_controller.config.parameters import Config, load_config
from node_safety_controller.config.validation import NonNegative, Number, Settings
from node_safety_controller.errors import InputError
from node_safety_controller.ros.node_spec import NodeSpec, create_filter_spec

from ..ros.launch_arguments import parse_key_values, parse_launch_options
from .bag_info import NAMESPACE, NOMINAL_ROLE, SENT_ROLE, inspect_bag

CLOCK_MESSAGES_PER_TICK = 4  # the filter's timer runs on /clock
DISCOVERY_DELAY = 3  # s for the filter to start, before each pass through the bag
GLOBAL_TOPICS = ("/clock", "/tf", "/tf_static", "/diagnostics")  # also remapped into NAMESPACE


class _LaunchArguments(Settings):
    loop: bool
    rate: Annotated[Number, Field(ge=0.1, le=10)]
    start: NonNegative


class Playback(NamedTuple):
    command: list[str]
    node: NodeSpec
    remappings: list[tuple[str, str]]  # for every node
    fixed_frame: str
    notes: list[str]


def create_playback(arguments: Mapping[str, str]) -> Playback:
    """Create the playback from the string launch `arguments`. Raise InputError if invalid."""
    options = parse_launch_options(_LaunchArguments, arguments, "replay.launch.py")
    config = load_config(arguments["config"])
    topic_overrides = dict(
        parse_key_values(arguments["topics"].replace(",", " ").split(), "replay.launch.py: topics")
    )
    with open_bag(path := resolve_bag_path(Path(arguments["bag"]).expanduser())) as bag:
        bag_info = inspect_bag(bag, config, topic_overrides)
    if "ros1" in bag.encodings:
        raise InputError(
            f"{path}: is a ROS 1 bag; use `nsc replay`, or convert it with `rosbags-convert`"
        )
    if NOMINAL_ROLE not in bag_info.topics:
        raise InputError(f"{path}: has no command topic for the live filter; use `nsc replay`")

    command_type_names = {message_type: name for name, message_type in COMMAND_TYPES.items()}
    overrides = {f"{name}.topic": name for name in config.blocks}
    overrides["command_type"] = command_type_names[bag.topics[bag_info.topics[NOMINAL_ROLE]]]
    parameters = apply_overrides(config.to_parameters(), overrides)
    parameters |= {"nominal_command_type": None, "state_directory": ""}
    if "estop" not in bag_info.topics:
        parameters |= {"estop_timeout": None, "estop_heartbeats": 1}
    parameters |= {"shadow": True, "use_sim_time": True, "autostart": True}
    node = create_filter_spec(Config.from_parameters(parameters, arguments["config"]), NAMESPACE)

    topic_roles = {topic: role for role, topic in bag_info.topics.items() if role != SENT_ROLE}
    topic_roles |= bag_info.get_tf_roles()
    clock_rate = CLOCK_MESSAGES_PER_TICK * config.rate * options.rate
    command = ["ros2", "bag", "play", str(path.absolute()), "--clock", f"{clock_rate:g}"]
    command += ["--rate", f"{options.rate:g}", "--start-offset", f"{options.start:g}"]
    command += [
        "--delay",
        str(DISCOVERY_DELAY),
        *["--loop"] * options.loop,
        "--topics",
        *topic_roles,
    ]
    command += ["--remap", f"/clock:={NAMESPACE}/clock"]
    command += [f"{topic}:={NAMESPACE}/{role}" for topic, role in topic_roles.items()]
    remappings = [(topic, NAMESPACE + topic) for topic in GLOBAL_TOPICS]
    notes = [*bag.notes, *bag_info.notes]
    if bag_info.unstamped_inputs:
        notes.append("the live filter will stop on those stale stamps; `nsc replay` accepts them")
    return Playback(command, node, remappings, bag_info.odom_frame or "odom", notes)
