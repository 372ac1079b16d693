"""The fleet's lidars: scan scheduling, range culling and noise."""

import numpy as np
from scipy.spatial import KDTree

from node_safety_controller.array_types import Array

from ..physics.actuators import rotate_vectors
from ..scenario.loader import Scenario
from ..scenario.schema import RANGE_MIN
from ..scenario.world_layout import Layout
from .peer_channel import is_due
from .ray_casting import cast_rays


def _transform_to_world(base_poses: Array, local_poses: Array) -> Array:
    """Transform `local_poses`, one in each robot's base frame, to the world frame."""
    return base_poses + rotate_vectors(local_poses, base_poses[:, 2])


class Lidars:
    """One lidar per robot. A peer appears as its disc, or as its footprint's bounding box."""

    def __init__(self, scenario: Scenario, layout: Layout, rng: np.random.Generator) -> None:
        self._spec, self._noise = scenario.spec.lidar, scenario.spec.noise.range
        self._layout, self._rng, self._period = layout, rng, 1.0 / scenario.rate
        robot_count = len(layout.starts)
        bodies = [layout.get_body(index) for index in range(robot_count)]
        low, high = (
            np.array([reduce(body.outline, axis=0) for body in bodies])
            for reduce in (np.min, np.max)
        )
        self._is_circular = np.array([body.padding > 0 for body in bodies])
        self._radii = layout.radii
        self._centers = np.column_stack(((low + high) / 2, np.zeros(robot_count)))
        self._sizes, self._phases = high - low, np.arange(robot_count) / robot_count
        self._mounts = np.tile(self._spec.mount, (robot_count, 1))
        # In m. Noise can bring a return from beyond the maximum range into range.
        self._cast_range = self._spec.range + 1.0
        cast_rays(layout.starts[0], 1, layout.posts, layout.boxes, 1.0)  # trigger JIT compilation

    def simulate_scans(self, t: float, poses: Array) -> dict[int, tuple[Array, Array]]:
        """Return {robot index: (sensor pose, ranges)} for the robots whose scan is due at `t`."""
        lidar, scans = self._spec, {}
        due_indices = np.flatnonzero(is_due(t, self._period, lidar.rate, self._phases))
        if not len(due_indices):
            return {}
        robot_boxes = np.column_stack((_transform_to_world(poses, self._centers), self._sizes))
        robot_discs = np.column_stack((poses[:, :2], np.zeros((len(poses), 2)), self._radii))
        sensor_poses = _transform_to_world(poses, self._mounts)
        posts, walls = self._layout.get_discs(t), self._layout.get_boxes(t)
        # A bounding box's corners extend beyond the bounding disc.
        search_radius = self._cast_range + 2 * self._radii.max()
        neighbor_lists = KDTree(poses[:, :2]).query_ball_point(
            sensor_poses[due_indices, :2], search_radius
        )
        for index, neighbors in zip(due_indices.tolist(), neighbor_lists, strict=True):
            if not lidar.dropout or self._rng.random() >= lidar.dropout:
                peer_indices = np.array([other for other in neighbors if other != index], dtype=int)
                discs = np.concatenate(
                    (robot_discs[peer_indices[self._is_circular[peer_indices]]], posts)
                )
                boxes = np.concatenate(
                    (robot_boxes[peer_indices[~self._is_circular[peer_indices]]], walls)
                )
                ranges = cast_rays(sensor_poses[index], lidar.beams, discs, boxes, self._cast_range)
                ranges += self._rng.normal(0.0, self._noise, lidar.beams)
                ranges[ranges < RANGE_MIN], ranges[ranges > lidar.range] = -np.inf, np.inf
                scans[index] = (
                    sensor_poses[index],
                    ranges[lidar.blind_beam_count : lidar.beams - lidar.blind_beam_count],
                )
        return scans
