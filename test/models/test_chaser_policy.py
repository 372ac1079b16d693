import copy
import math
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from safetensors.numpy import save_file

from node_models import ChasePolicy, integrate, load_policy
from node_models.chaser.formation import compute_ring_offsets
from node_models.chaser.model import Chaser
from node_models.chaser.stepper import create_chase_step
from node_models.policy.parameters import parse_policy_parameters
from node_models.settings import ChaserArchitecture, Solver
from node_models.training.checkpoint import read_checkpoint, write_checkpoint
from node_models.training.weights import load_weights
from node_safety_controller import InputError

torch.set_num_threads(1)
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def sample_sine_path(t):
    return np.array([0.5 * t, 2 * math.sin(0.5 * t + 2)])


def simulate_chase(
    robot_count, duration, target_loss_time=math.inf, path=sample_sine_path, device="cpu", **options
):
    """Simulate ideal bases. Return the policy, the poses and the final slot errors."""
    rng, offsets = np.random.default_rng(0), compute_ring_offsets(robot_count, 1.6)
    policy = load_policy("chaser", offsets, device=device, **options)
    poses = np.column_stack((rng.uniform(-6, 0, (robot_count, 2)) + path(0), np.zeros(robot_count)))
    for t in np.arange(0, duration, 0.05):
        if t < target_loss_time:
            policy.observe_target(t, rng.normal(path(t), 0.01))
        poses += 0.05 * policy.step(t, poses)
    return policy, poses, np.linalg.norm(poses[:, :2] - offsets - path(duration), axis=1)


def create_random_chaser(**architecture):
    torch.manual_seed(0)
    model = Chaser(ChaserArchitecture(**architecture)).requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(0.0, 0.05)
    return model


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
@pytest.mark.parametrize("method", ["euler", "midpoint", "rk4"])
@pytest.mark.parametrize("robot_count", [1, 8, 9, 1024])
def test_step_matches_torchdiffeq(robot_count, method, device):
    checkpoint = read_checkpoint("chaser")
    too_wide_to_export = create_random_chaser(hidden=[300])  # uses the step that CUDA captures
    for model in (
        load_weights(Chaser(checkpoint.architecture), checkpoint, "cpu"),
        too_wide_to_export,
    ):
        state = torch.randn(1 + robot_count, 3, 2)
        joint_state = torch.cat((state[:1].expand(robot_count, -1, -1), state[1:]), dim=-1)
        final_states = {
            h: integrate(model, joint_state, h, 1, method)[1].detach() for h in (0.02, 0.1)
        }
        step = create_chase_step(model.to(device), method, robot_count)
        for h, final_state in final_states.items():
            expected = torch.cat((final_state[:1, :, :2], final_state[..., 2:]))
            assert np.allclose(step(state.numpy(), h), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("architecture", [{"order": 1}, {"chained": False}])
def test_model_without_velocity_state_commands_field_velocity(architecture):
    model = create_random_chaser(**architecture)
    policy = ChasePolicy(model, Solver(), [[0, 0]])
    policy.observe_target(0.0, (1e6, 2))
    state = torch.zeros(1, model.architecture.order, 4)
    state[0, 0, 2:] = torch.tensor((1.0, -2.0))
    nominal_command = policy.step(0.0, [[1e6 + 1, 0, 0]])[0, :2]
    assert nominal_command == pytest.approx(model.compute_velocity(state)[0].numpy(), abs=1e-6)


@pytest.mark.parametrize("robot_count", [1, 3, 100])
def test_fleet_of_any_size_reaches_slots(robot_count):
    assert simulate_chase(robot_count, 16)[2].max() < 0.1


def test_policy_predicts_lost_target_for_ten_seconds():
    errors = simulate_chase(3, 25, target_loss_time=15)[2]
    linear_extrapolation = (
        sample_sine_path(15) + 10 * (sample_sine_path(15.001) - sample_sine_path(15)) / 0.001
    )
    assert errors.max() < 0.3 < 0.1 * np.linalg.norm(linear_extrapolation - sample_sine_path(25))


@pytest.mark.parametrize(
    "path",
    [
        lambda t: np.array([3.0, -2.0]),
        lambda t: np.array([-0.4 * t, 0.3 * t]),
        lambda t: 2 * np.array([math.cos(0.3 * t), math.sin(0.3 * t)]),
        lambda t: sample_sine_path(t) + 5e6,
    ],
    ids=["still", "straight", "circle", "far from the origin"],
)
def test_feedback_tracks_paths_outside_training_distribution(path):
    assert simulate_chase(3, 20, path=path)[2].max() < 0.3


def test_target_timeout_stops_robots_with_reason():
    policy, poses, _ = simulate_chase(2, 5, target_loss_time=2, max_blind=1.0)
    assert not policy.step(5.0, poses).any()
    assert "no target" in policy.reason


def test_copied_policy_returns_identical_commands():
    policy, poses, _ = simulate_chase(2, 2)
    policy_copy = copy.deepcopy(policy)
    for t in (2.0, 2.05):
        assert np.array_equal(policy_copy.step(t, poses), policy.step(t, poses))
    assert not policy_copy.reason


def test_non_finite_pose_stops_only_that_robot():
    policy, poses, _ = simulate_chase(2, 2)
    poses[0, 0] = math.nan
    nominal_commands = policy.step(2.0, poses)
    assert not nominal_commands[0].any()
    assert np.hypot(*nominal_commands[1, :2]) > 0.1


@pytest.mark.parametrize("t", [0.5, 1e9, math.nan])
def test_clock_jump_resets_state(t):
    policy, poses, _ = simulate_chase(1, 2)
    assert not policy.step(t, poses).any()


def test_diverging_weights_stop_robot(tmp_path):
    checkpoint = read_checkpoint("chaser")
    weights = {key: value * 1e6 for key, value in checkpoint.weights.items()}
    write_checkpoint(checkpoint._replace(path=tmp_path / "stiff", weights=weights))
    policy = load_policy(tmp_path / "stiff", [[0, 0]])
    policy.observe_target(0.0, (3, 3))
    policy.step(0.0, [[0, 0, 0]])
    assert not policy.step(0.02, [[0, 0, 0]]).any()
    assert "reset" in policy.reason


@NEEDS_CUDA
def test_cuda_step_allocates_no_memory():
    step = load_policy("chaser", compute_ring_offsets(8), device="cuda").solver_step
    state = np.ones((9, 3, 2))
    allocation_count = torch.cuda.memory_stats()["allocation.all.allocated"]
    assert step(state, 0.02).copy() != pytest.approx(step(state, 0.1))
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocation_count


@NEEDS_CUDA
def test_cuda_matches_cpu():
    assert simulate_chase(8, 5, device="cuda")[1] == pytest.approx(
        simulate_chase(8, 5)[1], abs=1e-4
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_gpu_is_rejected():
    with pytest.raises(InputError, match="use cpu or auto"):
        load_policy("chaser", [[0, 0]], device="cuda")


def test_format_1_checkpoint_gives_unchanged_command():
    policy = load_policy(Path(__file__).parents[1] / "data/format_1.safetensors", [[0, 0]])
    policy.observe_target(0.0, (1, 2))
    policy.step(0.0, [[0, 0, 0]])
    assert policy.step(0.1, [[0, 0, 0]])[0] == pytest.approx([0.022726, 0.048662, 0.0], abs=1e-5)


@pytest.mark.parametrize("byte_count", [0, 5, 100, 2000, -1])
def test_truncated_checkpoint_is_rejected(tmp_path, byte_count):
    (tmp_path / "cut").write_bytes(read_checkpoint("chaser").path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match="cut: truncated"):
        read_checkpoint(tmp_path / "cut")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "make checkpoints with"),
        ({"format_version": "2"}, "upgrade"),
        ({"format_version": "1"}, "lacks its architecture"),
        ({"format_version": "1", "architecture": "{}", "solver": "rk4", "step": "0"}, "step"),
        ({"format_version": "1", "architecture": "{}", "solver": "rk4", "step": "1"}, "not fit"),
    ],
)
def test_incompatible_safetensors_file_is_rejected(tmp_path, metadata, message):
    save_file({"w": np.ones(1, np.float32)}, tmp_path / "other", {"by": "another", **metadata})
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path / "other", [[0, 0]])


def test_policy_node_accepts_filter_parameter_file(make_config):
    shared_parameters = make_config(kinematics="differential", rate=20).to_parameters() | {
        "slot": 2,
        "slots": 3,
    }
    settings = parse_policy_parameters(shared_parameters, "robot.yaml")
    assert (settings.kinematics, settings.rate, settings.slot) == ("differential", 20, 2)
