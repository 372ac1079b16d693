"""Bag inspection before a replay: topic roles, frames and clock offsets."""

from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

from node_safety_controller.adapters.base_frame import (
    describe_unverified_base_frame,
    select_base_frame,
)
from node_safety_controller.adapters.message_router import MAX_STAMP_LEAD
from node_safety_controller.adapters.messages import compute_message_age
from node_safety_controller.adapters.tf_buffer import TransformBuffer, is_static_topic
from node_safety_controller.array_types import Array
from node_safety_controller.bags import Bag
from node_safety_controller.bags.topic_roles import Role, assign_topics, describe_topics
from node_safety_controller.bags.typestore import COMMANDS, ODOMETRY, TRANSFORMS
from node_safety_controller.config.parameters import Config
from node_safety_controller.errors import InputError
from node_safety_controller.model.transforms import create_transform_matrix, get_planar_pose
from node_safety_controller.perception.input_monitor import MAX_AGE

NOMINAL_ROLE, SENT_ROLE = "cmd_vel_nominal", "cmd_vel"  # named after the filter's topics
NAMESPACE = "/replay"  # prefix of the replay's topics, so that no robot receives its commands
ESTOP_ROLE = Role("estop", ("std_msgs/msg/Bool",), by_type=False)
STATIONARY_FRAMES = ("odom", "base_link")  # for a stationary robot without odometry
AGE_SAMPLE_COUNT = 25  # messages per input, for estimating its clock offset
MOUNT_TOLERANCE = 0.05  # m or rad
LATENCY_WARNING_THRESHOLD = 0.3  # s of message age on arrival


class BagInfo(NamedTuple):
    topics: dict[str, str]  # by role
    tf_topics: list[str]
    tf_buffer: TransformBuffer  # its state once every mount is resolved
    odom_frame: str
    base_frame: str
    mounts: dict[str, Array]  # by source, 3 x 4
    unstamped_inputs: set[str]  # inputs whose stamps use another clock
    notes: list[str]
    sensor_frames: dict[str, str]  # by source

    def get_tf_roles(self) -> dict[str, str]:
        """Return "tf" or "tf_static" for each TF topic."""
        return {topic: "tf_static" if is_static_topic(topic) else "tf" for topic in self.tf_topics}

    def describe_mount_mismatches(self) -> list[str]:
        """Return a warning for each mount that differs from the latest transform in `tf_buffer`."""
        notes = []
        for name, mount in self.mounts.items():
            tf_mount = self.tf_buffer.lookup(self.base_frame, self.sensor_frames.get(name) or " ")
            if tf_mount is not None and abs(tf_mount - mount)[:2].max() > MOUNT_TOLERANCE:
                pose_text = ", ".join(f"{value:.2f}" for value in get_planar_pose(tf_mount))
                notes.append(
                    f"{name}: the bag's final TF pose [{pose_text}] differs from `mounts`. If TF "
                    f"is correct, update or remove {name}.mount; if that is unset, TF changed "
                    "during the recording"
                )
        return notes


def _raise_if_missing(bag: Bag, missing_roles: Mapping[str, Role]) -> None:
    descriptions = [
        "odometry (for a stationary robot, add --stationary)"
        if name == "odom"
        else f"a {min(role.types).rpartition('/')[2]} topic for '{name}' (or change `sources`)"
        for name, role in missing_roles.items()
    ]
    if descriptions:
        raise InputError(
            f"{bag.path}: lacks {' and '.join(descriptions)}. It contains {describe_topics(bag)}"
        )


def _resolve_topics(
    bag: Bag,
    config: Config,
    topic_overrides: Mapping[str, str],
    policy_roles: Mapping[str, Role] | None,
    stationary: bool,
) -> dict[str, str]:
    has_policy, policy_roles = policy_roles is not None, policy_roles or {}
    roles = {"odom": Role("odom", ODOMETRY)}
    # An optional obstacle list must not be matched by type to a lidar's point cloud.
    for name, source in config.blocks.items():
        types = (f"sensor_msgs/msg/{source.spec.message_name}",)
        roles[name] = Role(source.topic, types, by_type=name in config.sources)
    if conflicts := roles.keys() & {NOMINAL_ROLE, SENT_ROLE, "estop", *policy_roles}:
        raise InputError(
            f"sources: '{min(conflicts)}' is a reserved role name in replay; rename that source"
        )
    roles |= {
        NOMINAL_ROLE: Role(NOMINAL_ROLE, COMMANDS, False),
        SENT_ROLE: Role(SENT_ROLE, COMMANDS, False),
    }
    roles |= {"estop": ESTOP_ROLE, **policy_roles}
    required_roles = [*(() if stationary else ("odom",)), *config.sources]
    _raise_if_missing(
        bag,
        {
            name: roles[name]
            for name in required_roles
            if not bag.find_topics_by_type(roles[name].types)
        },
    )
    topics = assign_topics(bag, roles, topic_overrides)
    _raise_if_missing(bag, {name: roles[name] for name in required_roles if name not in topics})
    if NOMINAL_ROLE not in topics and SENT_ROLE in topics:
        topics[NOMINAL_ROLE] = topics.pop(SENT_ROLE)
    # A policy needs no recorded nominal command.
    elif NOMINAL_ROLE not in topics and not has_policy:
        topics = assign_topics(
            bag, roles | {NOMINAL_ROLE: Role(SENT_ROLE, COMMANDS)}, topic_overrides
        )
    if "odom" in topics and stationary:
        raise InputError(f"{bag.path}: has odometry on {topics['odom']}; remove --stationary")
    return topics


def _select_tf_topics(bag: Bag, odom_topic: str) -> list[str]:
    """Return the TF topics in the namespace of `odom_topic` and the global ones.

    Robots with separate /NAME/tf topics may use identical frame names. If the namespace has no TF
    topic, return all TF topics.
    """
    tf_topics, namespace = bag.find_topics_by_type(TRANSFORMS), odom_topic.rpartition("/")[0]
    namespace_topics = [topic for topic in tf_topics if topic.rpartition("/")[0] == namespace]
    global_topics = [
        topic for topic in tf_topics if topic.count("/") == 1 and topic not in namespace_topics
    ]
    return [*namespace_topics, *global_topics] if namespace_topics else tf_topics


def _format_clock_warning(topic: str, age: float) -> str:
    if age > 0.9 * MAX_AGE:
        return (
            f"{topic}: stamped {age:,.1f} s before it was recorded, so receive times were used. A "
            "filter on the recorder's clock would stop; check clock synchronization"
        )
    if age > LATENCY_WARNING_THRESHOLD:
        return f"{topic}: stamped {age:.2f} s before it was recorded, which was treated as latency"
    if age < -MAX_STAMP_LEAD:
        return (
            f"{topic}: stamped {-age:,.2f} s ahead of its receive time, so it is treated as "
            "current; check clock synchronization"
        )
    return ""


def inspect_bag(
    bag: Bag,
    config: Config,
    topic_overrides: Mapping[str, str],
    policy_roles: Mapping[str, Role] | None = None,
    stationary: bool = False,
) -> BagInfo:
    """Resolve the topics, frames, mounts and clock offsets of `bag`, reading only what is needed.

    `topic_overrides` maps roles to topics. Raise InputError if an input or a transform is missing.
    """
    topics = _resolve_topics(bag, config, topic_overrides, policy_roles, stationary)
    tf_topics, tf_buffer = _select_tf_topics(bag, topics.get("odom", "")), TransformBuffer()
    input_roles = {topics[name]: name for name in ("odom", *config.blocks) if name in topics}
    blocks = {name: config.blocks[name] for name in topics if name in config.blocks}
    configured_mounts = {
        name: create_transform_matrix(block.mount) for name, block in blocks.items() if block.mount
    }
    range_sources = [name for name, block in blocks.items() if block.spec.is_range_sensor]
    ages: dict[str, list[float]] = {topic: [] for topic in input_roles}
    frame_ids = dict[str, str]()
    odom_frame, child_frame = STATIONARY_FRAMES if stationary else ("", "")
    base_frame, mounts = config.base_frame or child_frame, dict(configured_mounts)
    for topic, t, message in bag.read_messages([*input_roles, *tf_topics]):
        if topic not in input_roles:
            tf_buffer.update(message.transforms, None if is_static_topic(topic) else t, False)
        elif len(ages[topic]) < AGE_SAMPLE_COUNT:
            ages[topic].append(compute_message_age(message.header, t))
            frame_ids[input_roles[topic]] = message.header.frame_id
            if input_roles[topic] == "odom":
                odom_frame, child_frame = message.header.frame_id, message.child_frame_id
        frame = select_base_frame(tf_buffer, config.base_frame, odom_frame, child_frame)
        if frame != base_frame:
            base_frame, mounts = frame, dict(configured_mounts)
        for name in range_sources:
            can_look_up = name not in mounts and base_frame and frame_ids.get(name)
            if can_look_up and (mount := tf_buffer.lookup(base_frame, frame_ids[name])) is not None:
                mounts[name] = mount
        has_enough_samples = all(
            len(samples) >= min(AGE_SAMPLE_COUNT, bag.counts[key]) for key, samples in ages.items()
        )
        if has_enough_samples and (len(mounts) == len(range_sources) or not tf_topics):
            break

    for topic, name in input_roles.items():
        if not ages[topic]:
            raise InputError(f"{bag.path}: {topic}: none of its messages can be decoded")
        if name in range_sources and name not in mounts:
            if not base_frame:
                raise InputError(
                    f"{bag.path}: the odometry's child_frame_id is empty; set {name}.mount"
                )
            mount_format = (
                "x, y, yaw" if blocks[name].type == "scan" else "x, y, z, roll, pitch, yaw"
            )
            raise InputError(
                f"{bag.path}: {topic}: the bag has no transform from '{frame_ids[name]}' to "
                f"'{base_frame}'; record /tf_static, or set {name}.mount to [{mount_format}] "
                "in the config"
            )
    median_ages = {topic: median(samples) for topic, samples in ages.items()}
    unstamped_inputs = {
        input_roles[topic] for topic, age in median_ages.items() if age > 0.9 * MAX_AGE
    }
    notes = [
        note for topic, age in median_ages.items() if (note := _format_clock_warning(topic, age))
    ]
    if note := describe_unverified_base_frame(config.base_frame, base_frame):
        notes.append(note)
    return BagInfo(
        topics,
        tf_topics,
        tf_buffer,
        odom_frame,
        base_frame,
        mounts,
        unstamped_inputs,
        notes,
        frame_ids,
    )
