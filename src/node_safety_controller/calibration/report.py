"""Calibration of a base from a bag, and its output as a parameter file."""

import math
from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from ..bags import Bag, open_bag
from ..config.file_loader import CONFIG, locate_file
from ..config.overrides import apply_overrides
from ..config.parameters import Config
from ..config.ros_parameters import SECTION, read_node_parameters
from ..errors import InputError
from .base_bounds import BaseBounds, InsufficientDataError, Response, estimate_base_bounds
from .motion_log import MotionLog, read_motion_log, read_scans
from .odometry_checks import (
    InvalidOdometryError,
    check_closed_loop,
    check_twist_against_poses,
    compute_sample_period,
    has_exact_commands,
)
from .response_model import LINEAR, YAW
from .scan_check import check_stops_against_scans

RECORDING_INSTRUCTIONS = (
    "command full speed and then zero a few times, repeating each command at 10 Hz or more"
)
AXIS_NAMES = {LINEAR: "linear", YAW: "yaw"}
MAX_GAIN = 1.05
MAX_DELAY = 2.0  # s, the highest valid robot.delay
MIN_SPEED_CHANGES = 4  # with fewer, the output advises a longer recording


def _round_down(value: float) -> float:
    """Round `value` down to three significant figures."""
    digits = 2 - math.floor(math.log10(value))
    return round(math.floor(value * 10**digits) / 10**digits, digits)


def _select_limits(axis: int, response: Response) -> dict[str, tuple[float, str]]:
    """Return the value and the comment of each acceleration parameter of `axis`."""
    accel, brake = _round_down(response.accel), _round_down(response.brake)
    accel_comment, brake_comment = (
        f"{phase} {'' if reached_limit else 'at least '}{value:g}"
        for phase, value, reached_limit in zip(
            ("accelerating", "braking"), (accel, brake), response.reached_limits, strict=True
        )
    )
    if axis == LINEAR:
        return {"max_accel": (accel, accel_comment), "max_decel": (brake, brake_comment)}
    return {"max_yaw_accel": (min(accel, brake), f"{accel_comment}, {brake_comment}")}


def _measure_base(bag: Bag, log: MotionLog, is_ackermann: bool) -> tuple[BaseBounds, float, float]:
    """Return the bounds of each axis, and the base's min_delay and delay in s.

    Raises InsufficientDataError and InvalidOdometryError.
    """
    twist_lags = check_twist_against_poses(log.measured, log.poses)
    commanded, measured = log.commands.copy(), log.measured.copy()
    if not commanded[:, 2].any():  # with no vy commanded, the measured vy is noise or slip
        measured[:, 2] = 0.0
    if is_ackermann:
        commanded[:, 3] = 0.0
    bounds = estimate_base_bounds(commanded, measured)
    check_closed_loop(bounds.fit, bounds.typical_delay)
    if has_exact_commands(bounds.fit):
        check_stops_against_scans(bounds.fit, read_scans(bag, log))
    if not (bounds.responses[LINEAR].has_steps or bounds.responses[LINEAR].reached_limits[1]):
        raise InsufficientDataError("the commands have no step in speed, so they reach no limit")
    # A twist is often the mean over the previous period, and the poses may be as late.
    latency = log.max_latency + compute_sample_period(measured) / 2
    responses = bounds.responses.items()
    min_delay = min(bound.min_delay - max(twist_lags[axis], 0.0) for axis, bound in responses)
    delay = max(bound.delay - min(twist_lags[axis], 0.0) for axis, bound in responses)
    if delay > MAX_DELAY:
        raise InsufficientDataError(f"the delay may be {delay:.2f} s (maximum {MAX_DELAY:g} s)")
    return bounds, max(min_delay - latency, 0.0), delay


def calibrate_base(
    path: Path, topics: Mapping[str, str], config: str | None = None
) -> dict[str, Any]:
    """Calibrate a base from the bag at `path`. Raises InputError.

    The result's `parameters` are those of `config`, if given, overridden by the measured values.
    """
    base_parameters: dict[str, Any] = {}
    if config:
        base_parameters = read_node_parameters(file := locate_file(config, CONFIG), "safety_filter")
        # These measured keys are optional in `config`.
        placeholders = dict.fromkeys(("robot.delay", "robot.max_accel"), 1.0)
        placeholders |= {"robot.max_yaw_accel": 1.0, "robot.min_delay": 0.0}
        Config.from_parameters(apply_overrides(base_parameters, placeholders), file)
    is_ackermann = "wheelbase" in base_parameters.get("robot", ())
    with open_bag(path) as bag:
        log = read_motion_log(bag, topics)
        try:
            bounds, min_delay, delay = _measure_base(bag, log, is_ackermann)
        except InsufficientDataError as error:
            raise InputError(
                f"{path}: insufficient data: {error}. To record, {RECORDING_INSTRUCTIONS}"
            ) from None
        except InvalidOdometryError as error:
            raise InputError(f"{path}: {error}") from None
    responses, notes = bounds.responses, log.notes
    if YAW not in responses:
        reason = "the rate of an ackermann base follows from speed and steering"
        reason = reason if is_ackermann else bounds.yaw_error
        notes.append(f"max_yaw_accel was not measured: in yaw, {reason}.")
    if bounds.shares_limits:
        notes.append("The wheels share their limits; each value is for one axis alone.")

    speed_change_count = sum(response.speed_change_count for response in responses.values())
    estimates = {
        "min_delay": (math.floor(1000 * min_delay) / 1000, "lower bound"),
        "delay": (
            math.ceil(1000 * delay) / 1000,
            f"upper bound; speed changes observed: {speed_change_count}",
        ),
    }
    for axis, response in responses.items():
        estimates |= _select_limits(axis, response)
        if not config:
            speed_key = "max_speed" if axis == LINEAR else "max_yaw_rate"
            estimates[speed_key] = (_round_down(response.peak_speed), "highest measured")
        if response.gain > MAX_GAIN:
            notes.append(
                f"The {AXIS_NAMES[axis]} speed is {response.gain:.2f} times the command; "
                "correct the base's gain."
            )
    if speed_change_count < MIN_SPEED_CHANGES:
        notes.append(
            f"Only {speed_change_count} speed change(s) observed; "
            f"for a more reliable estimate, {RECORDING_INSTRUCTIONS}."
        )
    if not all(all(response.reached_limits) for response in responses.values()):
        notes.append("'At least' marks a lower bound. Command step changes to reach the limit.")
    if not config:
        notes.append("Add the robot's kinematics and size, or pass --config to fill them in.")
    overrides = {f"robot.{key}": value for key, (value, _) in estimates.items()}
    return {
        "parameters": apply_overrides(base_parameters, overrides),
        "measured": {
            AXIS_NAMES[axis]: {
                "delay": round(response.delay, 4),
                "accel": _round_down(response.accel),
                "brake": _round_down(response.brake),
            }
            for axis, response in responses.items()
        },
        "comments": {key: comment for key, (_, comment) in estimates.items()},
        "notes": notes,
    }


def format_parameter_file(calibration: dict[str, Any]) -> str:
    robot = CommentedMap(calibration["parameters"]["robot"])
    for key, comment in calibration["comments"].items():
        robot.yaml_add_eol_comment(comment, key, column=0)
    stream, writer = StringIO(), YAML()
    writer.width, writer.default_flow_style = 1 << 20, None
    robot.fa.set_block_style()
    stream.writelines(f"# {ascii(note)[1:-1]}\n" for note in calibration["notes"])
    writer.dump({"/**": {SECTION: calibration["parameters"] | {"robot": robot}}}, stream)
    return stream.getvalue()
