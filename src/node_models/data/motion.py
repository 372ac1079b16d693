"""Processing specific to target and base trajectories: jumps, poses and commands."""

import numpy as np

from node_safety_controller.array_types import Array

from .trajectories import Trajectory

POSE_COLUMNS, COMMAND_COLUMNS = ("x", "y", "yaw"), ("cmd_vx", "cmd_vy", "cmd_wz")
TRAVEL_COLUMNS = ("forward", "left", "yaw")  # state of a base; its derivative is the body twist
JUMP_THRESHOLD = 0.25  # m or rad per interval, beyond three times the 95th-percentile speed
MAX_MAGNITUDE_RATIO = 8.0  # between motion and commands; a larger ratio implies different units
RATE_INTERVAL = 0.25  # s over which velocity is averaged, to suppress noise
SPEED_TOLERANCE = 0.05  # m/s or rad/s


def integrate_travel(poses: Array) -> Array:
    """Integrate the body twist from `poses` rows (x, y, yaw), since a reported twist may spike."""
    yaw = np.unwrap(poses[:, 2])
    displacements = np.diff(poses[:, 0] + 1j * poses[:, 1]) * np.exp(-0.5j * (yaw[1:] + yaw[:-1]))
    travel = np.concatenate(([0], displacements.cumsum()))
    return np.column_stack((travel.real, travel.imag, yaw))


def reconstruct_poses(travel: Array) -> Array:
    """Invert `integrate_travel` along the first axis, starting from the zero pose."""
    yaw = travel[..., 2] - travel[0, ..., 2]
    displacements = np.diff(travel[..., 0] + 1j * travel[..., 1], axis=0)
    positions = (displacements * np.exp(0.5j * (yaw[1:] + yaw[:-1]))).cumsum(axis=0)
    positions = np.concatenate((np.zeros_like(positions[:1]), positions))
    return np.stack((positions.real, positions.imag, yaw), axis=-1)


def split_at_jumps(run: Trajectory) -> list[Trajectory]:
    """Split `run` at discontinuities, such as an odometry reset or a tracker switching targets."""
    if len(run.times) < 2:
        return [run]
    displacements, intervals = abs(np.diff(run.values[:, 0], axis=0)), np.diff(run.times)[:, None]
    peak_speeds = np.percentile(displacements / intervals, 95, axis=0)
    return run.split((displacements > JUMP_THRESHOLD + 3.0 * peak_speeds * intervals).any(axis=1))


def find_mismatched_axis(runs: list[Trajectory]) -> str:
    """Return the command column whose mean magnitude does not match the motion's, or ""."""
    velocities, commands = [np.zeros((1, 3))], [np.zeros((1, 3))]
    for run in runs:
        interval_count = min(int(np.ptp(run.times) / RATE_INTERVAL), len(run.times) - 1)
        if interval_count:
            grid, interval = np.linspace(
                run.times[0], run.times[-1], interval_count + 1, retstep=True
            )
            velocities.append(np.diff(run.interpolate(grid), axis=0) / interval)
            commands.append(run.compute_mean_inputs(grid[:-1], interval))
    magnitudes = abs(np.vstack(velocities)).mean(axis=0), abs(np.vstack(commands)).mean(axis=0)
    mismatch_mask = np.maximum(*magnitudes) > MAX_MAGNITUDE_RATIO * (
        np.minimum(*magnitudes) + SPEED_TOLERANCE
    )
    return COMMAND_COLUMNS[2 - mismatch_mask[::-1].argmax()] if mismatch_mask.any() else ""


def select_commanded_segments(run: Trajectory, hold_time: float) -> list[Trajectory]:
    """Return the segments of `run` in which the active command is known.

    A nonzero command is unknown after `hold_time` s: some bases time out and others do not.
    """
    command_indices = np.searchsorted(run.input_times, run.times, "right") - 1
    recent_mask = run.times - run.input_times[command_indices] <= hold_time
    known_mask = (command_indices >= 0) & (recent_mask | ~run.inputs[command_indices].any(axis=1))
    edges = np.flatnonzero(np.diff(known_mask, prepend=False, append=False))
    return list(map(run.select_range, edges[::2], edges[1::2]))
