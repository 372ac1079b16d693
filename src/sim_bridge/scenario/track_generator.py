"""Layouts for the path-following tasks: a road with a slower lead car, or a BARN world."""

import numpy as np

from .barn import GOAL, START, generate_barn_world
from .loader import Scenario
from .world_layout import Layout

WALL_THICKNESS = 0.1  # m


def add_road(scenario: Scenario, layout: Layout, rng: np.random.Generator) -> Layout:
    """Add the road's walls and, as the last box, a lead car of the robot's size.

    The robot starts at the origin, in the right lane.
    """
    road, (outline, padding, _) = scenario.spec.overtake, layout.bodies[0]
    assert road is not None
    speed, lead_speed_fraction, gap = (
        rng.uniform(*span) for span in (road.speed, road.lead_share, road.gap)
    )
    speed = min(speed, scenario.configs[0].robot.max_speed)
    length, width = np.ptp(outline, axis=0) + 2 * padding
    front_offset = outline[:, 0].max() + padding
    lead_box = (front_offset + gap + length / 2, rng.uniform(-1, 1) * road.stray, 0, length, width)
    log_min_shoulder, log_max_shoulder = np.log(road.shoulder)
    right_shoulder, left_shoulder = (
        np.exp(rng.uniform(log_min_shoulder, log_max_shoulder, 2)) + WALL_THICKNESS / 2
    )
    walls = [
        (road.length / 2, y, 0, road.length + 20, WALL_THICKNESS)
        for y in (-right_shoulder, road.lane + left_shoulder)
    ]
    boxes = np.vstack((layout.boxes, *walls, lead_box))
    velocities = np.zeros((len(boxes), 2))
    velocities[-1, 0] = lead_speed_fraction * speed
    goals = np.array([[road.length, 0.0]])
    return layout._replace(boxes=boxes, box_velocities=velocities, goals=goals, speed=speed)


def add_barn_world(
    scenario: Scenario, layout: Layout, rng: np.random.Generator, seed: int
) -> Layout:
    worlds = scenario.barn_worlds
    world = worlds[seed % len(worlds)] if worlds else generate_barn_world(rng)
    posts = np.vstack((layout.posts, world.posts))
    return layout._replace(
        starts=np.array([START]),
        posts=posts,
        goals=np.array([GOAL]),
        optimal_time=world.optimal_time,
    )
