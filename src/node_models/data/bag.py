"""Reader for target positions, or base poses and commands, in a ROS bag."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from node_safety_controller.adapters.messages import compute_message_age, parse_pose, parse_twist
from node_safety_controller.array_types import Array
from node_safety_controller.bags import Bag, open_bag
from node_safety_controller.bags.topic_roles import Role, assign_topics, describe_topics
from node_safety_controller.bags.typestore import COMMAND_TYPES, ODOMETRY
from node_safety_controller.errors import InputError

from ..forecaster.settings import Topics
from .csv_reader import MAX_MAGNITUDE
from .motion import COMMAND_COLUMNS, POSE_COLUMNS
from .trajectories import Recording, Trajectory

POSITION_TYPES = tuple(
    f"geometry_msgs/msg/{name}Stamped" for name in ("Pose", "Point", "PoseWithCovariance")
)
TWIST_TYPES = COMMAND_TYPES["twist"], COMMAND_TYPES["twist_stamped"]
MAX_STAMP_JITTER = 0.25  # s, of header stamps relative to the recorder's clock


def _select_topics(bag: Bag, topics: Topics, is_base: bool) -> list[str]:
    """Return the pose topic, followed by the command topic if `is_base`."""
    # Odometry describes the robot itself, so it is a target only if selected by name.
    target_types = POSITION_TYPES + ODOMETRY * bool(topics.target or "/target" in bag.topics)
    required_types = (
        {"odom": ODOMETRY, "cmd_vel": TWIST_TYPES} if is_base else {"target": target_types}
    )
    roles = {name: Role(name, types) for name, types in ({"odom": ()} | required_types).items()}
    topics_by_role = assign_topics(
        bag, roles, {name: topic for name in required_types if (topic := getattr(topics, name))}
    )
    for name in required_types:
        if name not in topics_by_role:
            raise InputError(
                f"{bag.path}: {name}: no topic found; select one with --topic {name}=NAME. "
                f"Available topics: {describe_topics(bag)}"
            )
    return [topics_by_role[name] for name in required_types]


def _parse_planar_pose(message: Any) -> tuple[float, ...]:
    if point := getattr(message, "point", None):
        return point.x, point.y, 0.0
    return parse_pose(getattr(message.pose, "pose", message.pose))


def _drop_non_finite_rows(rows: list[Any], topic: str, notes: list[str], path: Path) -> Array:
    """Return the finite `rows`, and append the dropped count to `notes`.

    A bag cannot be edited, so a non-finite row is dropped instead of rejected.
    """
    table = np.array(rows, ndmin=2)
    finite_mask = (abs(table) < MAX_MAGNITUDE).all(axis=1)
    if not rows or not finite_mask.any():
        raise InputError(
            f"{path}: {topic}: insufficient data: none of its {len(rows)} messages is finite"
        )
    if not finite_mask.all():
        notes.append(
            f"{topic}: dropped {(~finite_mask).sum()} messages that contain NaN or infinity"
        )
    return table[finite_mask]


def _compute_sample_times(receive_times: Array, ages: Array) -> Array:
    """Return the header stamps in s, shifted to the recorder's clock, which the commands use.

    Fall back to `receive_times` if the stamp jitter reaches MAX_STAMP_JITTER.
    """
    jitter = ages - np.median(ages)
    return (
        receive_times - jitter
        if np.percentile(abs(jitter), 95) < MAX_STAMP_JITTER
        else receive_times
    )


def _check_frames(bag: Bag, topic: str, frames: set[str], role: str) -> None:
    """Raise InputError unless `frames` is at most one frame, the odometry's for a target.

    Target positions in a frame that moves with the robot would include the robot's motion.
    """
    odometry_frames = set()
    for odometry_topic in bag.find_topics_by_type(ODOMETRY) if role == "target" else ():
        odometry_frames |= {
            message.header.frame_id
            for *_, message in islice(bag.read_messages([odometry_topic]), 1)
        }
    if len(frames) > 1 or (odometry_frames - {""} and not frames <= odometry_frames):
        raise InputError(
            f"{bag.path}: {topic}: header.frame_id is {' and '.join(map(repr, sorted(frames)))}; "
            f"record the topic in one fixed frame, {min(odometry_frames - {''}, default='odom')}"
        )


def read_bag(path: Path, topics: Topics, role: str) -> Recording:
    """Read one run: poses and commands if `role` is "base", else (x, y). Raises InputError."""
    poses, commands, frames, is_base = [], [], set(), role == "base"
    with open_bag(path) as bag:
        pose_topic, *_ = selected_topics = _select_topics(bag, topics, is_base)
        for topic, t, message in bag.read_messages(selected_topics):
            if topic == pose_topic:
                poses.append(
                    (t, compute_message_age(message.header, t), *_parse_planar_pose(message))
                )
                frames.add(message.header.frame_id)
            else:
                commands.append((t, *parse_twist(message)))
        _check_frames(bag, pose_topic, frames - {""}, role)
        notes = [f"read {' and '.join(selected_topics)}", *bag.notes]
    pose_table = _drop_non_finite_rows(poses, pose_topic, notes, path)
    command_table = (
        _drop_non_finite_rows(commands, selected_topics[-1], notes, path)
        if is_base
        else np.zeros((1, 1))
    )
    if (np.diff(pose_table[:, 0]) < 0).any() or (np.diff(command_table[:, 0]) < 0).any():
        raise InputError(
            f"{path}: receive times are unsorted because the clock jumped backward; split the "
            "bag at the jump"
        )
    times = _compute_sample_times(pose_table[:, 0], pose_table[:, 1])
    increasing_mask = np.diff(np.maximum.accumulate(times), prepend=-np.inf) > 1e-6
    if not increasing_mask.all():
        notes.append(
            f"{pose_topic}: dropped {(~increasing_mask).sum()} messages with non-increasing "
            "timestamps"
        )
    columns = POSE_COLUMNS if is_base else POSE_COLUMNS[:2]
    run = Trajectory(
        times[increasing_mask],
        pose_table[increasing_mask, None, 2 : 2 + len(columns)],
        command_table[:, 0],
        command_table[:, 1:],
    )
    return Recording([run], columns, COMMAND_COLUMNS if is_base else (), tuple(notes))
