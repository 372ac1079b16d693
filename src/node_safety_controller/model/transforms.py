"""Rigid transforms, as 3 x 4 matrices [rotation | translation]."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ..array_types import Array, Triple


def create_transform_matrix(pose: Sequence[float]) -> Array:
    """Return the matrix of (x, y, yaw) or (x, y, z, roll, pitch, yaw), as in URDF."""
    x, y, z, *angles = pose if len(pose) == 6 else (*pose[:2], 0.0, 0.0, 0.0, pose[2])
    return np.column_stack((Rotation.from_euler("xyz", angles).as_matrix(), (x, y, z)))


def compute_rotation_matrix(quaternion: Any) -> Array:
    """Return the 3 x 3 matrix of a quaternion message of any norm; NaN if it is not a rotation."""
    components = (quaternion.x, quaternion.y, quaternion.z, quaternion.w)
    if not 0.0 < sum(component * component for component in components) < math.inf:
        return np.full((3, 3), math.nan)
    return Rotation.from_quat(components).as_matrix()


def flatten_transform(matrix: Array) -> Array:
    """Return `matrix` without roll and pitch, still exact in x and y at the parent frame's origin.

    Keeping the translation would not be: a tilt of 0.01 rad moves it by 200 m if the child is UTM.
    """
    x, y, _ = (matrix[:, 3] @ matrix[:, :3]).tolist()  # minus the parent's origin, in the child
    yaw = math.atan2(matrix[1, 0], matrix[0, 0])
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array(
        ((cos, -sin, 0.0, cos * x - sin * y), (sin, cos, 0.0, sin * x + cos * y), (0, 0, 1.0, 0))
    )


def get_planar_pose(matrix: Array) -> Triple:
    """Return the pose (x, y, yaw) of a transform matrix."""
    return float(matrix[0, 3]), float(matrix[1, 3]), math.atan2(matrix[1, 0], matrix[0, 0])
