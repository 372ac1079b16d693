"""Selection of the base frame, and conversion of odometry to it."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..array_types import Array
from ..model.transforms import compute_rotation_matrix
from .tf_buffer import TransformBuffer

DEFAULT_BASE_FRAME = "base_link"
GROUND_FRAME = "base_footprint"  # the projection of base_link on the floor (REP 120)
COINCIDENCE_TOLERANCE = 1e-3  # m or rad


def select_base_frame(
    tf_buffer: TransformBuffer, configured_frame: str, odom_frame: str, child_frame: str
) -> str:
    """Return the frame of the footprint, for odometry from `child_frame` to `odom_frame`."""
    if configured_frame or not child_frame or child_frame.endswith(DEFAULT_BASE_FRAME):
        return configured_frame or child_frame
    prefix = child_frame[: child_frame.rfind("/") + 1]
    for frame in dict.fromkeys((prefix + DEFAULT_BASE_FRAME, DEFAULT_BASE_FRAME)):
        if tf_buffer.is_attached(frame, child_frame, odom_frame):
            # A ground frame directly below base_link is kept: cloud heights are measured from it.
            offset = tf_buffer.lookup(child_frame, frame)
            is_directly_below = (
                child_frame.endswith(GROUND_FRAME)
                and offset is not None
                and abs(offset[:2] - np.eye(2, 4)).max() < COINCIDENCE_TOLERANCE
            )
            return child_frame if is_directly_below else frame
    return child_frame


def describe_unverified_base_frame(configured_frame: str, base_frame: str) -> str:
    """Return a warning if `base_frame` is a default that may be a sensor's frame, otherwise ""."""
    if configured_frame or not base_frame or "base" in base_frame.rpartition("/")[2]:
        return ""
    return (
        f"odom: no transform from its child frame '{base_frame}' to '{DEFAULT_BASE_FRAME}', so "
        f"the footprint is placed on '{base_frame}'; publish the transform, or set base_frame"
    )


def transform_odometry(odometry: Any, base_frame: str, base_to_child: Array) -> Any:
    """Return an Odometry-shaped object for `base_frame`, with a planar pose and twist.

    With `base_to_child` = [R | p], the base's twist is ω' = Rᵀω and v' = Rᵀ(v + ω x p).
    """
    pose, twist = odometry.pose.pose, odometry.twist.twist
    rotation, offset = base_to_child[:, :3], base_to_child[:, 3]
    linear, angular = _to_array(twist.linear), _to_array(twist.angular)
    with np.errstate(all="ignore"):  # the filter rejects non-finite values
        base_to_odom = compute_rotation_matrix(pose.orientation) @ base_to_child
        position = base_to_odom[:, 3] + _to_array(pose.position)
        linear, angular = (linear + np.cross(angular, offset)) @ rotation, angular @ rotation
    half_yaw = math.atan2(base_to_odom[1, 0], base_to_odom[0, 0]) / 2
    orientation = SimpleNamespace(x=0.0, y=0.0, z=math.sin(half_yaw), w=math.cos(half_yaw))
    return SimpleNamespace(
        header=odometry.header,
        child_frame_id=base_frame,
        pose=SimpleNamespace(
            pose=SimpleNamespace(position=_to_vector(position), orientation=orientation),
            covariance=odometry.pose.covariance,
        ),
        twist=SimpleNamespace(
            twist=SimpleNamespace(linear=_to_vector(linear), angular=_to_vector(angular))
        ),
    )


def _to_array(vector: Any) -> Array:
    return np.array((vector.x, vector.y, vector.z))


def _to_vector(values: Array) -> SimpleNamespace:
    x, y, z = values.tolist()
    return SimpleNamespace(x=x, y=y, z=z)
