"""The commands, odometry and scans of a bag, on one time axis."""

from array import array
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..adapters.messages import compute_message_age, parse_command, parse_pose, parse_twist
from ..array_types import Array
from ..bags import Bag
from ..bags.topic_roles import Role, assign_topics, describe_topics
from ..bags.typestore import COMMANDS, ODOMETRY, SCAN
from ..errors import InputError

MAX_MOTION_DURATION = 600.0  # s of commanded motion; the rest of a bag is not read
IDLE_TIMEOUT = 5.0  # s after the last nonzero command, beyond which odometry is discarded
MAX_LATENCY = 0.05  # s; older stamps may come from another clock
MAX_CORRECTED_LATENCY = 0.01  # s of stamp age treated as latency; the rest may be a clock offset
ROLES = {"odom": Role("odom", ODOMETRY), "cmd_vel": Role("cmd_vel", COMMANDS)}
SCAN_ROLE = Role("scan", SCAN, by_type=False)


class MotionLog(NamedTuple):
    """Commanded and measured twists, each with rows (t, vx, vy, wz) in time order."""

    commands: Array
    measured: Array
    poses: Array  # (x, y, yaw) for each row of `measured`
    max_latency: float  # s by which the times of `measured` may be later than the measurements
    start_time: float  # the receive time at t = 0
    scan_topic: str | None
    notes: list[str]


def read_motion_log(bag: Bag, topic_overrides: Mapping[str, str]) -> MotionLog:
    """Read the commands and odometry of `bag`. Raises InputError if either is missing."""
    missing_roles = [
        name for name, role in ROLES.items() if not bag.find_topics_by_type(role.types)
    ]
    if missing_roles:
        raise InputError(
            f"{bag.path}: lacks {' and '.join(missing_roles)}; "
            f"the topics are {describe_topics(bag)}"
        )
    topics = assign_topics(bag, ROLES | {"scan": SCAN_ROLE}, topic_overrides)
    scan_topic = topics.pop("scan", None)
    command_values, odometry_values = array("d"), array("d")
    notes = [f"Measured from {topics['cmd_vel']} and {topics['odom']}."]
    motion_duration, last_motion_command_time, start_time, previous_time = 0.0, -np.inf, None, 0.0
    for topic, receive_time, message in bag.read_messages(topics.values()):
        start_time = receive_time if start_time is None else start_time
        if (
            t := receive_time - start_time
        ) < previous_time or motion_duration > MAX_MOTION_DURATION:
            notes.append(f"Only the first {previous_time:.0f} s were used.")
            break
        motion_duration += min(t - previous_time, IDLE_TIMEOUT) * (
            t - last_motion_command_time < IDLE_TIMEOUT
        )
        previous_time = t
        if topic == topics["cmd_vel"]:
            command_values.extend((t, *(twist := parse_command(message)[0])))
            last_motion_command_time = t if any(twist) else last_motion_command_time
        elif t - last_motion_command_time < IDLE_TIMEOUT:
            age = compute_message_age(message.header, receive_time)
            odometry_values.extend(
                (t, *parse_twist(message.twist), *parse_pose(message.pose.pose), age)
            )
    commanded, measured = np.reshape(command_values, (-1, 4)), np.reshape(odometry_values, (-1, 8))
    commanded, measured = (
        rows[(abs(rows[:, :7]) < 1e9).all(axis=1)] for rows in (commanded, measured)
    )
    max_latency = MAX_LATENCY
    if len(measured):
        ages = measured[:, 7]
        if -1e-3 <= (median_age := float(np.median(ages))) <= MAX_LATENCY:
            max_latency = max(median_age - MAX_CORRECTED_LATENCY, 0.0)
            measured[:, 0] -= ages.clip(0.0, 10 * MAX_LATENCY) - max_latency
        elif MAX_LATENCY < median_age <= 10 * MAX_LATENCY:
            max_latency = median_age
        # The receive time is later than the measurement, so the delay is overestimated.
        if not -1e-3 <= median_age <= MAX_CORRECTED_LATENCY:
            notes.append(
                f"Stamps are {median_age:,.2f} s from the receive times, "
                "so the delay includes latency."
            )
    measured = measured[np.argsort(measured[:, 0], kind="stable")]
    return MotionLog(
        commanded,
        measured[:, :4],
        measured[:, 4:7],
        max_latency,
        start_time or 0.0,
        scan_topic,
        [*notes, *bag.notes],
    )


def read_scans(bag: Bag, log: MotionLog) -> Iterator[tuple[float, Any]]:
    """Yield (t, LaserScan) at the scan's stamp, unless the stamps come from another clock."""
    for _, receive_time, scan in bag.read_messages([log.scan_topic]) if log.scan_topic else ():
        if -1e-3 <= (age := compute_message_age(scan.header, receive_time)) <= 10 * MAX_LATENCY:
            yield receive_time - age - log.start_time, scan
