"""Ground-truth scoring of an episode, and recording of its animation."""

import math
from typing import Any

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.result import TickRecord

from ..physics.actuators import rotate_vectors
from ..report.animation import AnimationRecorder, get_sector_count
from ..report.event_log import EventLog
from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout
from ..tasks import Task

STARTUP_DURATION = 0.4  # s in which faults from waiting for the first readings are ignored
MAX_CONTACT_MARKERS = 1000  # limits the contacts drawn; all are counted
CONTACT_DEBOUNCE = 0.5  # s of separation after which a pair's next contact is a new collision
AT_FAULT_SPEED = 0.05  # m/s toward a pedestrian at first contact, above which the robot is at fault
# s after a trajectory starts in which contact is a sudden appearance
SUDDEN_APPEARANCE_WINDOW = 0.6
PEDESTRIAN_ID_BASE = -(10**9)  # contact id = this value minus the pedestrian's index


class EpisodeMetrics:
    def __init__(self, scenario: Scenario, seed: int, layout: Layout, task: Task) -> None:
        self.event_log = EventLog(len(layout.starts))
        self.detailed = False  # whether frames include scans, nominal commands and commands
        self._scenario, self._seed, self._layout, self._task = scenario, seed, layout, task
        self._time = 0.0
        self.collisions = self._pedestrian_collisions = self._sudden_appearance_collisions = (
            self._at_fault_collisions
        ) = 0
        self._last_contact_times: dict[tuple[int, int], float] = {}
        self.collision_mask = np.zeros(len(layout.starts), dtype=bool)
        self._contact_markers: list[list[float]] = []
        self._recorder = AnimationRecorder(self.event_log, scenario.configs)
        self._scans: dict[int, tuple[Array, Array]] = {}  # latest (pose, ranges) per robot

    def add_contacts(self, t: float, pairs: set[tuple[int, int]], poses: Array) -> int:
        """Record the `pairs` in contact at `t`, and return the number of new collisions."""
        previous_count = self.collisions
        for pair in sorted(pairs):
            if t - self._last_contact_times.get(pair, -math.inf) > CONTACT_DEBOUNCE:
                self.collisions += 1
                self._task.record_contact()
                self.event_log.record_contact(t, pair[0])
                self.collision_mask[[i for i in pair if i >= 0]] = True
                if len(self._contact_markers) < MAX_CONTACT_MARKERS:
                    self._contact_markers.append(np.round((t, *poses[pair[0], :2]), 2).tolist())
            self._last_contact_times[pair] = t
        return self.collisions - previous_count

    def add_decision(self, robot_index: int, tick: TickRecord) -> None:
        if tick.t > STARTUP_DURATION or not tick.result.status.is_fault:
            self.event_log.record_tick(robot_index, tick)

    def add_scan(self, robot_index: int, sensor_pose: Array, ranges: Array) -> None:
        self._scans[robot_index] = sensor_pose, ranges

    def add_tick(self, t: float, poses: Array, rates: Array) -> None:
        clearances = self._layout.measure_clearances(poses, t)
        self._time = t
        self._recorder.record_clearance(
            t, min(clearances.obstacle_clearance, clearances.robot_clearance)
        )
        if not self._scenario.spec.physics:
            self.add_contacts(t, clearances.overlaps, poses)
        # Pedestrians follow fixed trajectories, so they are not bodies in the physics world.
        for robot_index, pedestrian_index, position in clearances.pedestrian_contacts:
            if self.add_contacts(t, {(robot_index, PEDESTRIAN_ID_BASE - pedestrian_index)}, poses):
                displacement = position - poses[robot_index, :2]
                self._pedestrian_collisions += 1
                if (
                    t - self._layout.pedestrians.spans[pedestrian_index, 0]
                    < SUDDEN_APPEARANCE_WINDOW
                ):
                    self._sudden_appearance_collisions += 1
                elif rates[robot_index, :2] @ displacement > AT_FAULT_SPEED * np.hypot(
                    *displacement
                ):
                    self._at_fault_collisions += 1
        errors = np.hypot(*(poses[:, :2] - self._task.get_goal_positions(t)).T)
        self._task.record_tick(t, poses, errors)
        if self._recorder.is_frame_due(t):
            target = self._task.get_target(t)
            pedestrian_indices, pedestrian_discs = self._layout.get_pedestrian_discs(t)
            scene = {
                "people": dict(
                    zip(
                        pedestrian_indices.tolist(),
                        pedestrian_discs[:, :2].round(2).tolist(),
                        strict=True,
                    )
                ),
                "target": [0, 0] if target is None else target.round(2).tolist(),
                "error": round(float(errors.mean()), 3),
            }
            self._recorder.record_frame(
                t, poses, scene, self._downsample_scans if self.detailed else None
            )

    def _downsample_scans(self) -> Array:
        """Return the world-frame position of the nearest return per sector of each latest scan."""
        point_arrays, sector_count = [np.zeros((0, 2))], get_sector_count(len(self.collision_mask))
        angle_min, angle_increment = self._scenario.spec.lidar.geometry[:2]
        for sensor_pose, ranges in self._scans.values() if sector_count else ():
            beams_per_sector = math.ceil(len(ranges) / sector_count)
            sector_ranges = np.resize(
                abs(ranges), (math.ceil(len(ranges) / beams_per_sector), beams_per_sector)
            )
            beam_indices = (
                sector_ranges.argmin(axis=1) + beams_per_sector * np.arange(len(sector_ranges))
            ) % len(ranges)
            beam_indices = beam_indices[np.isfinite(ranges[beam_indices])]
            rays = np.column_stack((ranges[beam_indices], np.zeros(len(beam_indices))))
            point_arrays.append(
                sensor_pose[:2]
                + rotate_vectors(rays, sensor_pose[2] + angle_min + angle_increment * beam_indices)
            )
        return np.concatenate(point_arrays)

    def get_summary(self) -> dict[str, Any]:
        pedestrian_counts = {
            "people_touched": self._pedestrian_collisions,
            "people_driven_into": self._at_fault_collisions,
        }
        pedestrian_counts["people_from_nowhere"] = self._sudden_appearance_collisions
        return {
            "scenario": self._scenario.path.stem,
            "seed": self._seed,
            "duration": round(self._time, 3),
            "robots": len(self.collision_mask),
            "collisions": self.collisions,
            **(pedestrian_counts if self._layout.person_radius else {}),
            "min_clearance": self.event_log.min_clearance,
            "success_rate": float((self._task.get_success_mask() & ~self.collision_mask).mean()),
            **self._task.get_metrics(),
        }

    def get_animation(self) -> dict[str, Any]:
        """Return the data that report.html renders."""
        layout, target = self._layout, self._task.get_target(0.0)
        return self._recorder.get_animation() | {
            "seed": self._seed,
            "has_target": target is not None,
            "offsets": (self._task.get_goal_positions(0.0) - (0 if target is None else target))
            .round(3)
            .tolist(),
            "posts": layout.posts.round(3).tolist(),
            "boxes": layout.boxes.round(3).tolist(),
            "box_velocities": (layout.get_boxes(1.0) - layout.boxes)[:, :2].round(3).tolist(),
            "on_the_road": bool(self._scenario.spec.overtake),
            "person_radius": layout.person_radius,
            "hidden": self._scenario.spec.target.hidden,
            "contacts": self._contact_markers,
        }
