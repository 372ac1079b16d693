"""Sampling of an episode's layout from a scenario and a seed."""

import math

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.errors import InputError
from node_safety_controller.model.geometry import Shape

from ..planning.static_planner import StaticPlanner
from .loader import Scenario
from .pedestrians import LEAD_TIME, generate_pedestrians
from .track_generator import add_barn_world, add_road
from .world_layout import Layout, compute_box_distances, compute_disc_distances

MAX_ATTEMPTS = 1000
PLACEMENT_CLEARANCE = 0.2  # m between random starts, and between random goals
START_GRACE_PERIOD = 1.5  # s for which pedestrians stay START_CLEARANCE from each start position
START_CLEARANCE = 0.5  # m
MAX_PEDESTRIAN_DURATION = 3600.0  # s; limit on the duration of generated pedestrian traffic


def sample_layout(scenario: Scenario, seed: int) -> Layout:
    """Sample the layout for `seed`.

    Raises InputError if a robot would start inside an obstacle, which its lidar could not detect.
    """
    rng, spec = np.random.default_rng([seed, 0]), scenario.spec
    boxes = np.array([(*box.at, box.yaw, *box.size) for box in spec.obstacles.boxes]).reshape(-1, 5)
    layout = Layout(
        np.zeros((spec.fleet.count, 3)),
        np.array(
            [(*post.at, *post.velocity, post.radius) for post in spec.obstacles.posts]
        ).reshape(-1, 5),
        np.vstack((boxes, scenario.occupancy_map.walls)) if scenario.occupancy_map else boxes,
        tuple(Shape.from_robot(config.robot) for config in scenario.configs),
    )
    if spec.trips:
        layout, error_keys = _add_trips(scenario, layout, rng), ("trips", "trips")
    elif spec.overtake:
        layout, error_keys = add_road(scenario, layout, rng), ("overtake", "overtake")
    elif spec.barn:
        layout, error_keys = add_barn_world(scenario, layout, rng, seed), ("barn", "barn")
    else:
        target = spec.target.sample_path(np.random.default_rng([seed, 4]))
        layout = layout._replace(starts=_sample_grid_poses(scenario, rng), target=target)
        error_keys = ("fleet.spacing", "fleet.start")
    clearances = layout.measure_clearances(layout.starts, 0.0)
    if clearances.robot_clearance <= 0:
        raise InputError(
            f"{scenario.path}: {error_keys[0]}: robots overlap at the start; increase their spacing"
        )
    outside_free_space = (
        scenario.occupancy_map and not scenario.occupancy_map.is_free(layout.starts).all()
    )
    if clearances.obstacle_clearance <= 0 or outside_free_space:
        raise InputError(
            f"{scenario.path}: {error_keys[1]}: a robot starts in an obstacle; "
            "move the start or the obstacle"
        )
    if spec.trips and layout.goals is not None and len(layout.boxes):
        goal_in_wall = any(
            compute_box_distances(goal[None], layout.boxes).min() <= 0 for goal in layout.goals
        )
        if goal_in_wall or (
            scenario.occupancy_map and not scenario.occupancy_map.is_free(layout.goals).all()
        ):
            raise InputError(
                f"{scenario.path}: trips: a goal is in a wall or off the map; move the goal"
            )
    for _ in range(spec.obstacles.scatter.count):
        layout = layout._replace(
            posts=np.vstack((layout.posts, _sample_free_post(scenario, layout, rng)))
        )
    return (
        _add_pedestrians(scenario, layout, rng)
        if scenario.pedestrians or spec.people.flow
        else layout
    )


def _sample_grid_poses(scenario: Scenario, rng: np.random.Generator) -> Array:
    fleet = scenario.spec.fleet
    grid = np.column_stack(np.divmod(np.arange(fleet.count), math.ceil(math.sqrt(fleet.count))))
    positions = fleet.start + fleet.spacing * (grid - grid.max(axis=0) / 2)
    positions += rng.uniform(-fleet.jitter, fleet.jitter, positions.shape)
    return np.column_stack((rng.permutation(positions), rng.uniform(-np.pi, np.pi, fleet.count)))


def _add_trips(scenario: Scenario, layout: Layout, rng: np.random.Generator) -> Layout:
    """Add starts and goals. Each robot starts facing its goal, unless the pattern is random."""
    trips, count = scenario.spec.trips, len(layout.starts)
    assert trips is not None
    if trips.pattern == "ring":
        angles = np.pi + 2 * np.pi * np.arange(count) / count
        radius = trips.radius or max(2.0, count * 5 * layout.radii.max() / (2 * np.pi))
        starts = radius * np.column_stack((np.cos(angles), np.sin(angles)))
        goals = -starts
    elif trips.pattern == "listed":
        starts = np.array([route.start for route in trips.routes])
        goals = np.array([route.goal for route in trips.routes])
        starts, goals = (
            endpoints + rng.uniform(-1, 1, (count, 2)) * trips.jitter
            for endpoints in (starts, goals)
        )
    else:
        planner = StaticPlanner(layout, scenario.occupancy_map) if len(layout.boxes) else None
        starts, goals = (_sample_free_positions(scenario, layout, planner, rng) for _ in range(2))
    headings = np.arctan2(*(goals - starts).T[::-1])
    if trips.pattern == "random":
        headings = rng.uniform(-np.pi, np.pi, count)
    return layout._replace(starts=np.column_stack((starts, headings)), goals=goals)


def _sample_free_positions(
    scenario: Scenario, layout: Layout, planner: StaticPlanner | None, rng: np.random.Generator
) -> Array:
    """Sample one position per robot, clear of obstacles and of the other positions."""
    trips, radii = scenario.spec.trips, layout.radii
    assert trips is not None
    half_side = math.sqrt(trips.area * len(radii)) / 2
    free_positions = (
        planner.find_largest_free_region() if planner and scenario.occupancy_map else None
    )
    if free_positions is not None and not len(free_positions):
        raise InputError(
            f"{scenario.path}: map: has no traversable free space; check negate and free_thresh"
        )
    bounds = (
        [(-half_side, half_side)] * 2
        if free_positions is None
        else zip(free_positions.min(0), free_positions.max(0), strict=True)
    )
    low, high = np.transpose(
        [
            configured_span or span
            for configured_span, span in zip((trips.x, trips.y), bounds, strict=True)
        ]
    )
    if free_positions is not None:
        free_positions = free_positions[
            ((low <= free_positions) & (free_positions <= high)).all(axis=1)
        ]
    positions = np.zeros((len(radii), 2))
    for i, radius in enumerate(radii):
        for _ in range(MAX_ATTEMPTS if free_positions is None or len(free_positions) else 0):
            positions[i] = (
                rng.uniform(low, high) if free_positions is None else rng.choice(free_positions)
            )
            robot_distances = np.hypot(*(positions[:i] - positions[i]).T) - radii[:i]
            min_distance = robot_distances.min(
                initial=layout.compute_obstacle_distances(positions[i : i + 1], 0.0)[0]
            )
            if min_distance > radius + PLACEMENT_CLEARANCE:
                break
        else:
            raise InputError(
                f"{scenario.path}: trips: {len(radii)} robots do not fit; widen area, or x and y"
            )
    return positions


def _sample_free_post(scenario: Scenario, layout: Layout, rng: np.random.Generator) -> Array:
    scatter = scenario.spec.obstacles.scatter
    endpoints = layout.starts[:, :2]
    if layout.goals is not None:
        endpoints = np.vstack((endpoints, layout.goals))
    for _ in range(MAX_ATTEMPTS):
        x, y, radius = (rng.uniform(*span) for span in (scatter.x, scatter.y, scatter.radius))
        post = np.array([[x, y, 0.0, 0.0, radius]])
        obstacle_clearance = layout.compute_obstacle_distances(post[:, :2], 0.0)[0] - radius
        robot_clearance = compute_disc_distances(endpoints, post).min() - layout.radii.max()
        if min(obstacle_clearance, robot_clearance) > scatter.gap:
            return post
    raise InputError(
        f"{scenario.path}: obstacles.scatter: {scatter.count} posts do not fit; "
        "lower count or gap, or widen x and y"
    )


def _add_pedestrians(scenario: Scenario, layout: Layout, rng: np.random.Generator) -> Layout:
    """Add pedestrians, resampling until none nears a robot before it can detect them."""
    spec, people = scenario.spec, scenario.spec.people
    if scenario.pedestrians and (people.start or 0.0) >= (
        end_time := scenario.pedestrians.spans.max() - LEAD_TIME
    ):
        raise InputError(
            f"{scenario.path}: people.start: must be less than {end_time:g} s, "
            "the end of the recording"
        )
    for _ in range(MAX_ATTEMPTS):
        if pedestrians := scenario.pedestrians:
            max_start = max(pedestrians.spans.max() - spec.duration, 0.5 * pedestrians.spans.max())
            start = rng.uniform(0.0, max_start) if people.start is None else people.start
            pedestrians = pedestrians._replace(spans=pedestrians.spans - start)
        else:
            pedestrians = generate_pedestrians(
                people, min(spec.duration, MAX_PEDESTRIAN_DURATION), rng
            )
        layout = layout._replace(pedestrians=pedestrians, person_radius=people.radius)
        initial_discs = np.vstack(
            [layout.get_pedestrian_discs(t)[1] for t in np.linspace(0.0, START_GRACE_PERIOD, 6)]
        )
        if (
            compute_disc_distances(layout.starts, initial_discs)
            > layout.radii[:, None] + START_CLEARANCE
        ).all():
            return layout
    raise InputError(
        f"{scenario.path}: people: a pedestrian passes within {START_CLEARANCE:g} m "
        "of a starting robot; move the robot, or change people.start"
    )
