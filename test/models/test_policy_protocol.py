"""Tests of the Policy protocol, the observation builder and the loader, in episodes and replays."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("rosbags")

from recordings import BagBuilder

from node_models import ModulePolicy, load_driver, load_policy
from node_models.policy.loader import POLICY_CLASSES
from node_models.policy.observation import ObservationBuilder
from node_models.policy.protocol import Commands, ObservationSpec
from node_models.ros.node_graph import create_robot_graph
from node_safety_controller import InputError, load_config
from sim_bridge.engine.episode import run_episode
from sim_bridge.physics.actuators import Actuators
from sim_bridge.replay.runner import replay_bag
from sim_bridge.scenario.loader import load_scenario

torch.set_num_threads(1)


class ConstantPolicy:
    """A policy without a checkpoint, which records its observations."""

    observation_spec = ObservationSpec()

    def __init__(self, speed=0.3, steering_angle=None):
        self._speed, self._steering_angle = speed, steering_angle

    @classmethod
    def from_parameters(cls, parameters, config):
        return cls(parameters.speed)

    def reset(self, mask=None):
        self.history = []

    def compute_commands(self, observations):
        self.history.append(observations)
        robot_count = len(observations.poses)
        angles = self._steering_angle and np.full(robot_count, self._steering_angle)
        return Commands(np.tile((self._speed, 0.0, 0.0), (robot_count, 1)), angles)


def load_short_scenario(name, duration=1.0, **changes):
    return load_scenario(name, changes={"duration": duration, "physics": False, **changes})


def test_protocol_builder_and_loader_import_no_torch_or_ros():
    code = (
        "import sys, node_models.policy.loader, node_models.policy.message_adapter; "
        "sys.exit(len(set(sys.modules) & {'torch', 'rclpy'}))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_one_loader_entry_selects_policy_in_eval_replay_and_launch(call, monkeypatch, tmp_path):
    monkeypatch.setitem(POLICY_CLASSES, "constant", f"{__name__}:ConstantPolicy")
    settings = ("policy.checkpoint=constant", "policy.speed=0.3", "duration=0.2", "physics=false")
    options = [part for setting in settings for part in ("--set", setting)]
    code, stdout, stderr = call("eval", "chase", "--episodes", 1, "--jobs", 1, "--json", *options)
    assert code == 0, stderr
    assert json.loads(stdout)["fault_ticks"] == 0
    bag = BagBuilder().record_wall_approach(1.0, wall=9.0).write(tmp_path / "bag")
    config = load_config("differential")
    summary = replay_bag(bag, config, policy="constant", policy_options={"speed": 0.3})[0]
    assert (summary["wish"], summary["statuses"]["no_wish"]) == ("the policy constant", 0)
    assert create_robot_graph("jackal", "constant", "")[1].parameters["checkpoint"] == "constant"


@pytest.mark.parametrize("name", ["chase", "swap", "barn"])
def test_policy_instance_drives_every_task(name):
    scenario, policy = load_short_scenario(name), ConstantPolicy()
    run_episode(scenario, 0, filtered=False, policy=policy)
    displacements = policy.history[-1].poses[:, :2] - policy.history[0].poses[:, :2]
    assert np.hypot(*displacements.T) == pytest.approx([0.25] * len(scenario.robots), abs=0.1)


def test_module_policy_controls_fleet_in_episode():
    scenario, distances = load_short_scenario("chase", **{"fleet.count": 3}), []

    def approach_target(ranges, target):
        assert (ranges.shape, target.shape) == ((3, 8), (3, 2))
        distances.append(target.norm(dim=1))
        return torch.nn.functional.pad(target, (0, 1))

    policy = ModulePolicy(approach_target, scenario.configs[0], ["ranges", "target"], beams=8)
    run_episode(scenario, 0, policy=policy)
    assert len(distances) > 40
    assert (distances[-1] < distances[10]).all()


def test_module_policy_receives_scans_in_replay(tmp_path):
    config, forward_ranges = load_config("differential"), []

    def record_range(ranges):
        forward_ranges.append(ranges.min().item())
        return torch.tensor([0.2, 0.0])

    bag = BagBuilder().record_wall_approach(2.0, wall=3.0).write(tmp_path / "bag")
    summary = replay_bag(bag, config, policy=ModulePolicy(record_range, config, ["ranges"]))[0]
    assert (summary["wish"], summary["fault_ticks"]) == ("the policy ModulePolicy", 0)
    assert (forward_ranges[0], forward_ranges[-1]) == pytest.approx((3.0, 2.0), abs=0.1)


def test_module_policy_stops_only_robot_with_fault(make_config):
    policy = ModulePolicy(lambda twist: twist + 0.5, make_config(), ["twist"])
    builder = ObservationBuilder(policy.observation_spec, [make_config()] * 2)
    builder.update_odometry(0.0, 1, (0, 0, 0), (0, 0, 0))
    commands = policy.compute_commands(builder.build_observations(0.0))
    assert commands.twists.tolist() == [[0, 0, 0], [0.5, 0.5, 0.5]]
    assert "odom" in commands.stop_reason


@pytest.mark.parametrize("filtered", [True, False])
def test_episode_passes_steering_angle_of_stationary_car(monkeypatch, filtered):
    angles = []
    monkeypatch.setattr(
        Actuators, "send_command", lambda self, t, index, twist, steer: angles.append(steer)
    )
    scenario = load_short_scenario("overtake", 0.5, **{"fleet.wheels": False})
    run_episode(scenario, 0, filtered, policy=ConstantPolicy(0.0, steering_angle=0.2))
    assert angles[-1] == pytest.approx(0.2)


def test_stale_or_non_finite_odometry_gives_fault_and_nan_pose():
    builder = ObservationBuilder(ObservationSpec(), [None] * 3, odom_timeout=0.4)
    for index, (t, x) in enumerate(((1.0, 2.0), (0.5, 2.0), (1.0, math.inf))):
        builder.update_odometry(t, index, (x, 0, 0), (0, 0, 0))
    observations = builder.build_observations(1.0)
    assert [bool(fault) for fault in observations.faults] == [False, True, True]
    assert np.isnan(observations.poses).all(axis=1).tolist() == [False, True, True]


def test_odometry_jump_discards_old_path_but_not_new_target(make_config):
    builder = ObservationBuilder(ObservationSpec(path=True, target=True), [make_config()])
    builder.update_odometry(0.0, 0, (0, 0, 0), (0, 0, 0))
    builder.update_path(0, [(0, 0), (1, 0)])
    assert builder.build_observations(0.0).faults == [""]
    builder.update_odometry(0.02, 0, (50, 0, 0), (0, 0, 0))
    builder.update_target(0.02, (51, 0))
    observations = builder.build_observations(0.02)
    assert (observations.paths[0], observations.target.position[0]) == (None, 51)


def test_policy_for_another_robot_count_is_rejected():
    driver = load_driver("barn", load_config("jackal_barn"), invariance=False)
    with pytest.raises(InputError, match="robot_count is 1"):
        run_episode(load_short_scenario("chase"), 0, policy=driver)


def simulate_chaser(policy, reset_mask=None):
    """Return the commands of two stationary robots. `reset_mask` applies before the last tick."""
    builder = ObservationBuilder(policy.observation_spec, [None] * 2)
    for tick in range(20):
        builder.update_fleet_odometry(t := tick * 0.02, np.zeros((2, 3)), np.zeros((2, 3)))
        builder.update_target(t, (2.0 + t, 0.0))
        if tick == 19 and reset_mask is not None:
            policy.reset(np.array(reset_mask))
        twists = policy.compute_commands(builder.build_observations(t)).twists
    return twists


@pytest.mark.parametrize("checkpoint", ["chaser", "chaser_blind"])
def test_chaser_reset_affects_only_masked_robots(checkpoint):
    policy = load_policy(checkpoint, [[0, 1], [0, -1]])
    expected_twists = simulate_chaser(policy)
    policy.reset()
    twists = simulate_chaser(policy, [True, False])
    assert np.array_equal(twists[1], expected_twists[1])
    assert twists[0, 0] < expected_twists[0, 0] - 0.1


def test_non_finite_twist_is_a_fault():
    builder = ObservationBuilder(ObservationSpec(), [None])
    builder.update_odometry(0.0, 0, (0.0, 0.0, 0.0), (math.nan, 0.0, 0.0))
    assert builder.build_observations(0.0).faults[0].startswith("odom:")
