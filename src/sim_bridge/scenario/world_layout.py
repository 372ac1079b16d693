"""The geometry of one episode, and ground-truth distances within it."""

import math
from typing import Any, NamedTuple

import numpy as np

from node_models.settings import TargetPath
from node_safety_controller.array_types import Array
from node_safety_controller.jit.decorators import kernel
from node_safety_controller.model.geometry import (
    Shape,
    compute_polygon_distance,
    find_nearest_point,
    transform_points,
)

from .pedestrians import PedestrianPaths

HEIGHT = 0.4  # m, of every body
NO_PEDESTRIANS = PedestrianPaths.from_paths([])


def compute_disc_distances(points: Array, discs: Array) -> Array:
    """Return the signed distance from each point to each disc (x, y, vx, vy, radius).

    The result has shape (points, discs).
    """
    return np.hypot(points[:, :1] - discs[:, 0], points[:, 1:2] - discs[:, 1]) - discs[:, 4]


def compute_box_distances(points: Array, boxes: Array) -> Array:
    """Return the signed distance from each point to each box (x, y, yaw, length, width).

    The result has shape (points, boxes), and is negative inside a box.
    """
    dx, dy = points[:, :1] - boxes[:, 0], points[:, 1:2] - boxes[:, 1]
    cos, sin = np.cos(boxes[:, 2]), np.sin(boxes[:, 2])
    longitudinal = abs(cos * dx + sin * dy) - boxes[:, 3] / 2
    lateral = abs(cos * dy - sin * dx) - boxes[:, 4] / 2
    exterior_distance = np.hypot(np.maximum(longitudinal, 0), np.maximum(lateral, 0))
    return exterior_distance + np.minimum(np.maximum(longitudinal, lateral), 0)


@kernel
def _compute_clearances(
    poses: Array, bodies: tuple[Shape, ...], discs: Array, boxes: Array
) -> tuple[float, float, list[tuple[int, int]]]:
    """Return the minimum robot-obstacle and robot-robot clearances, and the pairs in contact."""
    obstacle_clearance = robot_clearance = math.inf
    unit_box = np.array(((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)))
    radii = np.array([body.extent + body.padding for body in bodies])
    max_radius, contacts, order = radii.max(), [], np.argsort(poses[:, 0])
    for rank, i in enumerate(order):
        body, x, y = bodies[i % len(bodies)], poses[i, 0], poses[i, 1]
        outline = transform_points(body.outline, (x, y, poses[i, 2]))
        radius = radii[i % len(bodies)]
        for k in range(len(discs) + len(boxes)):
            if k < len(discs):
                distance = find_nearest_point(outline, discs[k, 0], discs[k, 1])[0] - discs[k, 4]
            else:
                box = boxes[k - len(discs)]
                bound = max(obstacle_clearance, 0.0) + radius + (box[3] + box[4]) / 2
                if abs(box[0] - x) > bound or abs(box[1] - y) > bound:
                    continue
                distance = compute_polygon_distance(
                    outline, transform_points(unit_box * box[3:], (box[0], box[1], box[2]))
                )
            obstacle_clearance = min(obstacle_clearance, distance - body.padding)
            if distance <= body.padding:
                contacts.append((i, -1 - k))
        for j in order[rank + 1 :]:
            bound = max(robot_clearance, 0.0) + radius + max_radius
            if poses[j, 0] - x > bound:
                break
            if abs(poses[j, 1] - y) <= bound:
                other_body = bodies[j % len(bodies)]
                other_outline = transform_points(
                    other_body.outline, (poses[j, 0], poses[j, 1], poses[j, 2])
                )
                distance = (
                    compute_polygon_distance(outline, other_outline)
                    - body.padding
                    - other_body.padding
                )
                robot_clearance = min(robot_clearance, distance)
                if distance <= 0.0:
                    contacts.append((max(i, j), min(i, j)))
    return obstacle_clearance, robot_clearance, contacts


class ClearanceReport(NamedTuple):
    obstacle_clearance: float  # m; minimum from any robot to a post, box or pedestrian
    robot_clearance: float
    overlaps: set[tuple[int, int]]  # (robot index, other robot index or negative obstacle id)
    # (robot index, pedestrian index, pedestrian position)
    pedestrian_contacts: list[tuple[int, int, Array]]


class Layout(NamedTuple):
    starts: Array  # x, y, yaw
    posts: Array  # x, y, vx, vy, radius at t = 0
    boxes: Array  # x, y, yaw, length, width
    bodies: tuple[Shape, ...]  # assigned to the robots round-robin
    goals: Array | None = None  # x, y
    pedestrians: PedestrianPaths = NO_PEDESTRIANS
    person_radius: float = 0.0
    box_velocities: Array | None = None  # vx, vy; None if all boxes are static
    speed: float | None = None  # m/s; the driver policy's requested speed
    optimal_time: float = 0.0  # s, BARN's optimal time
    target: TargetPath | None = None  # of a chase

    @property
    def radii(self) -> Array:
        """The radius in m of each robot's bounding disc."""
        return np.resize([body.extent + body.padding for body in self.bodies], len(self.starts))

    def get_body(self, index: int) -> Shape:
        return self.bodies[index % len(self.bodies)]

    def get_pedestrian_discs(self, t: float) -> tuple[Any, Array]:
        indices, states = self.pedestrians.get_states(t)
        return indices, np.column_stack((states, np.full(len(indices), self.person_radius)))

    def get_discs(self, t: float) -> Array:
        """Return the discs (x, y, vx, vy, radius) at `t`: the posts, then the pedestrians."""
        posts = self.posts.copy()
        posts[:, :2] += t * posts[:, 2:4]
        return (
            np.vstack((posts, self.get_pedestrian_discs(t)[1]))
            if len(self.pedestrians.spans)
            else posts
        )

    def get_boxes(self, t: float) -> Array:
        if self.box_velocities is None:
            return self.boxes
        return np.hstack((self.boxes[:, :2] + t * self.box_velocities, self.boxes[:, 2:]))

    def compute_obstacle_distances(self, points: Array, t: float) -> Array:
        """Return the distance from each point to the nearest post, box or pedestrian at `t`."""
        disc_distances = compute_disc_distances(points, self.get_discs(t))
        box_distances = compute_box_distances(points, self.get_boxes(t))
        return np.hstack((disc_distances, box_distances)).min(axis=1, initial=np.inf)

    def measure_clearances(self, poses: Array, t: float) -> ClearanceReport:
        discs, post_count = self.get_discs(t), len(self.posts)
        *clearances, contacts = _compute_clearances(
            np.ascontiguousarray(poses), self.bodies, discs, self.get_boxes(t)
        )
        report = ClearanceReport(clearances[0], clearances[1], set(), [])
        for robot_index, other_index in contacts:
            if post_count <= (k := -1 - other_index) < len(discs):
                report.pedestrian_contacts.append(
                    (
                        robot_index,
                        int(self.pedestrians.get_states(t)[0][k - post_count]),
                        discs[k, :2],
                    )
                )
            else:  # keep a box's id independent of the number of pedestrians present
                report.overlaps.add(
                    (robot_index, other_index + (len(discs) - post_count) * (k >= len(discs)))
                )
        return report
