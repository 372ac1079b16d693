"""Closed-loop tests on bases that are late, early, strong, lagging or limited by their wheels."""

import math

import numpy as np
import pytest

from benchmarks.common import uncertain_plant
from benchmarks.common.adversarial_batch import run_batch
from node_safety_controller import SafetyFilter, Status, load_config

ZERO, PERIOD = (0.0, 0.0, 0.0), 0.02
FAR_POST = (500.0, 500.0, 0.1)


def load_preset(name, **changes):
    return load_config(name, {"scan.mount": [0, 0, 0], **changes})


def create_room(min_x=-20.0, max_x=20.0, min_y=-20.0, max_y=20.0):
    corners = np.array([(min_x, min_y), (max_x, min_y), (max_x, max_y), (min_x, max_y)], float)
    return np.hstack((corners, np.roll(corners, 1, axis=0)))


class Rig:
    """One filter on one base, which by default is exactly the declared one."""

    def __init__(self, config, walls=None, yaw=0.0, view=360, noise=0.0, seed=0, **true_values):
        robot, self.rng = config.robot, np.random.default_rng(seed)
        self.filter, self.t, self.view, self.noise = SafetyFilter(config), 0.0, view, noise
        self.bases = np.zeros(1, uncertain_plant.BASE_DTYPE)
        declared = {
            "min_dead_time": robot.delay,
            "max_dead_time": robot.delay,
            "accel": robot.max_accel,
            "decel": robot.deceleration,
            "angular_rate": robot.max_steer_rate or robot.max_yaw_accel,
            "wheelbase": robot.wheelbase or 0.0,
            "holonomic": robot.kinematics == "holonomic",
            "pose": (0.0, 0.0, yaw),
            "min_clearance": math.inf,
        }
        for name, value in (declared | true_values).items():
            self.bases[name] = value
        walls = create_room() if walls is None else np.array(walls, float)
        self.worlds = uncertain_plant.Worlds(np.array([[FAR_POST]]), walls[None])
        self.body = np.array(robot.footprint or [(0.0, 0.0)]), robot.radius or 0.0
        self.twist, self.base = np.zeros(3), self.bases[0]
        self.report_odometry = lambda pose, twist: (pose, twist)

    def drive(self, nominal_command, duration):
        """Return the result of each tick."""
        results = []
        for _ in range(round(duration / PERIOD)):
            odometry = self.report_odometry(self.base["pose"].copy(), self.twist)
            if odometry:
                self.filter.update_odometry(self.t, *odometry)
            if round(self.t / PERIOD) % 5 == 0:
                self._send_scan()
            results.append(result := self.filter.step(self.t, nominal_command))
            command = np.array([result.command])
            if self.base["wheelbase"]:
                command[0, 2] = result.steer
            self.twist = uncertain_plant.advance_bases(
                self.bases, self.t, PERIOD, command, self.rng.random(1), *self.body, self.worlds
            )[0]
            self.t += PERIOD
        return results

    def _send_scan(self):
        ranges = uncertain_plant.cast_scans(self.bases, np.array([0]), ZERO, 720, self.worlds)[0]
        ranges = ranges[360 - self.view : 360 + self.view]
        ranges += self.rng.normal(0.0, self.noise, len(ranges))
        self.filter.update_scan(self.t, ranges, -math.radians(self.view / 2), math.pi / 360, 0, 40)


def get_speeds(results):
    return np.array([math.hypot(*result.command[:2]) for result in results])


@pytest.mark.parametrize("preset", ["turtlebot4", "jackal", "f1tenth", "differential", "holonomic"])
@pytest.mark.parametrize(
    ("seed", "changes"), [(0, {}), (1, {"robot.delay": 0.3, "robot.max_decel": 4.0})]
)
def test_no_base_of_declared_set_hits_an_obstacle_or_is_held_still(preset, seed, changes):
    result = run_batch(load_preset(preset, **changes), 30, seed)
    assert result.bases["min_clearance"].min() > 0.0
    assert result.still_time < 0.2 * result.free_time
    assert result.false_fault_time < 0.01 * result.free_time


@pytest.mark.parametrize(
    "true_values",
    [
        {},
        {"angular_rate": 200.0, "min_dead_time": 0.0, "max_dead_time": 0.0},
        {"limit_type": uncertain_plant.WHEEL_LIMITS, "half_track": 0.3},
    ],
    ids=["declared", "straightens_at_once", "shared_wheel_limits"],
)
def test_estop_on_a_bend_stops_clear_of_both_walls(true_values):
    circle = np.exp(1j * np.linspace(0.0, math.tau, 65))
    walls = [1.2j + radius * np.column_stack((circle[1:], circle[:-1])) for radius in (0.75, 1.5)]
    rig = Rig(load_preset("differential"), np.vstack(walls).view(float), **true_values)
    assert get_speeds(rig.drive((1.8, 0.0, 1.5), 4.0))[-20:].mean() > 0.7
    rig.filter.estop = True
    rig.drive(None, 2.0)
    assert rig.base["min_clearance"] > 0.045


def test_base_that_brakes_harder_than_it_accelerates_stops_as_soon_as_it_can():
    rig = Rig(load_preset("jackal", **{"robot.max_accel": 0.5, "robot.max_decel": 2.5}))
    speeds = get_speeds(rig.drive((1.2, 0.0, 0.0), 3.0))
    assert np.diff(speeds).max() == pytest.approx(0.5 * PERIOD)
    start = rig.base["distance"]
    rig.drive(ZERO, 2.0)
    assert rig.base["distance"] - start < 1.2 * 0.1 + 1.2**2 / (2 * 2.5) + 0.01


@pytest.mark.parametrize("preset", ["differential", "holonomic", "f1tenth"])
def test_reverse_speed_is_limited(preset):
    rig = Rig(load_preset(preset, **{"robot.max_reverse_speed": 0.6}))
    assert rig.drive((-9.0, 0.0, 0.0), 1.0)[-1].command == pytest.approx((-0.6, 0.0, 0.0))


@pytest.mark.parametrize("preset", ["differential", "holonomic"])
@pytest.mark.parametrize("nominal_command", [(3.0, 0, 1.5), (0.4, 0, 6.0), (-1.0, 0, 0.5)])
def test_limits_keep_the_commanded_curvature(preset, nominal_command):
    commands = np.array([r.command for r in Rig(load_preset(preset)).drive(nominal_command, 1.5)])
    assert commands[:, 2] / commands[:, 0] == pytest.approx(nominal_command[2] / nominal_command[0])


@pytest.mark.parametrize("unknown_range", [math.inf, math.nan])
def test_unobserved_floor_is_entered_slowly_and_observed_floor_at_full_speed(unknown_range):
    rig = Rig(load_preset("jackal"), view=270)
    results = rig.drive((-2.0, 0.0, 0.0), 1.0)
    assert get_speeds(results).max() == pytest.approx(0.3)
    assert (results[-1].status, results[-1].limiter.name) == (Status.LIMITED, "unobserved floor")
    assert get_speeds(rig.drive((2.0, 0.0, 0.0), 3.0)).max() == 2.0
    results = rig.drive((-2.0, 0.0, 0.0), 7.0)
    assert min(result.command[0] for result in results) == -2.0
    assert get_speeds(results)[-1] == pytest.approx(0.3)
    open_space = SafetyFilter(load_preset("jackal"))
    open_space.update_odometry(0.0, ZERO, (2.0, 0.0, 0.0))
    open_space.update_scan(0.0, [9.0, *[unknown_range] * 270], -2.36, math.radians(1), 0.1, 12.0)
    assert open_space.step(0.0, (2.0, 0.0, 0.0)).status is Status.PASSED


@pytest.mark.parametrize(
    ("allow_evasion", "view", "expected_to_move"),
    [(False, 360, False), (True, 360, True), (True, 120, False)],
)
def test_zero_command_evades_only_if_allowed_and_over_observed_floor(
    allow_evasion, view, expected_to_move
):
    rig = Rig(load_preset("holonomic", allow_evasion=allow_evasion), view=view)
    for _ in range(100):
        rig.filter.update_obstacles(rig.t, [[3.0 - 1.2 * rig.t, 0.0, -1.2, 0.0, 0.25]])
        rig.drive(ZERO, PERIOD)
    assert bool(rig.base["distance"] > 0.01) is expected_to_move


@pytest.mark.parametrize("seed", range(6))
def test_rectangle_that_slid_along_noisy_wall_can_reverse(seed):
    yaw, wall = 0.3 + 0.2 * seed, create_room(max_x=1.0)
    rig = Rig(load_preset("jackal"), wall, yaw, view=270, noise=0.01, seed=seed)
    rig.drive((0.6, 0.0, 0.0), 8.0)
    start = rig.base["distance"]
    rig.drive((-0.6, 0.0, 0.0), 3.0)
    assert rig.base["distance"] - start > 0.3 and rig.base["min_clearance"] > 0.025


@pytest.mark.parametrize(
    "distort_twist",
    [lambda twist: ZERO, lambda twist: -twist, lambda twist: 0.4 * twist],
    ids=["zero", "negated", "scaled"],
)
def test_wrong_twist_is_replaced_by_that_of_the_poses(distort_twist):
    rig = Rig(load_preset("jackal"), create_room(max_x=5.0))
    rig.report_odometry = lambda pose, twist: (pose, distort_twist(twist))
    results = rig.drive((2.0, 0.0, 0.0), 5.0)
    assert get_speeds(results).max() == 2.0 and not any(r.status.is_fault for r in results)
    assert 0.045 < rig.base["min_clearance"] < 0.1


def test_yaw_rate_spike_at_a_continuous_pose_is_no_fault():
    rig, turn = Rig(load_preset("turtlebot3")), (0.1, 0.0, 1.0)
    rig.drive(turn, 1.0)
    rig.report_odometry = lambda pose, twist: (pose, (twist[0], 0.0, -125.0))
    assert rig.drive(turn, PERIOD)[0][:2] == (turn, Status.PASSED)


@pytest.mark.parametrize("freeze_x", [0.0, 2.0, 3.5, 4.0])
@pytest.mark.parametrize("freezes_twist", [False, True])
def test_frozen_odometry_stops_the_robot_clear_and_names_the_cause(freeze_x, freezes_twist):
    rig, last_reading = Rig(load_preset("jackal"), create_room(max_x=5.0)), [ZERO, ZERO]

    def freeze(pose, twist):
        if pose[0] < freeze_x:
            last_reading[:] = pose, twist
        return last_reading[0], last_reading[1] if freezes_twist else twist

    rig.report_odometry = freeze
    reasons = {result.reason.partition(":")[0] for result in rig.drive((2.0, 0.0, 0.0), 8.0)}
    assert reasons & {"odom", "base"} and rig.base["min_clearance"] > 0.0


def test_stalled_base_is_retried_slowly_and_resumes_when_it_moves():
    rig, forward = Rig(load_preset("differential"), accel=1e-9), (1.5, 0.0, 0.0)
    first_results = rig.drive(forward, 1.0)
    assert first_results[-1].reason.startswith("base: odometry does not report")
    assert get_speeds(rig.drive(forward, 4.0)[10:]).max() == pytest.approx(0.2)
    rig.base["accel"] = 2.5
    assert rig.drive(forward, 3.0)[-1][:2] == (forward, Status.PASSED)


@pytest.mark.parametrize(
    "true_values", [{"decel": 1.2}, {"min_dead_time": 0.4, "max_dead_time": 0.4}]
)
def test_base_outside_declared_set_is_reported(true_values):
    rig = Rig(load_preset("differential"), **true_values)
    rig.drive((1.8, 0.0, 0.0), 4.0)
    reasons = [result.reason for result in rig.drive((0.1, 0.0, 0.0), 2.0)]
    assert any(reason.startswith("base: moves faster or for longer") for reason in reasons)


def test_scans_during_an_odometry_gap_do_not_move_the_wall():
    rig = Rig(load_preset("differential"), create_room(max_x=4.0))
    rig.drive((1.8, 0.0, 0.0), 1.5)
    rig.report_odometry = lambda pose, twist: None
    rig.drive(ZERO, 0.9)
    assert rig.filter.surroundings()[:, 0].max() < 4.03


def test_odometry_jump_that_is_older_than_the_scan_does_not_erase_the_wall(wall_scan):
    safety_filter = SafetyFilter(load_preset("holonomic"))
    safety_filter.update_odometry(0.0, ZERO, ZERO)
    safety_filter.update_scan(0.02, *wall_scan(0.26))
    safety_filter.step(0.02, (1.0, 0.0, 0.0))
    safety_filter.update_odometry(0.03, (-5.0, 0.0, 0.0), ZERO, age=0.02)
    assert safety_filter.step(0.03, (1.0, 0.0, 0.0))[:2] == (ZERO, Status.STALE_INPUT)


@pytest.mark.parametrize(
    ("optional", "expected"), [(False, Status.STALE_INPUT), (True, Status.PASSED)]
)
def test_source_that_has_published_is_required_unless_optional(optional, expected):
    rig = Rig(load_preset("differential", **{"obstacles.optional": optional}))
    assert rig.drive((0.5, 0.0, 0.0), 1.0)[-1].status is Status.PASSED
    rig.filter.update_obstacles(rig.t, [[9.0, 9.0, -1.0, 0.0, 0.3]])
    assert rig.drive((0.5, 0.0, 0.0), 0.5)[-1].status is expected
