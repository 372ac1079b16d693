"""Tests of forecaster training, online forecasting and use in the chase policy."""

import math
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from node_models import Forecast, ModulePolicy, load_forecaster, load_policy
from node_models.data.trajectories import Recording, Trajectory
from node_models.forecaster.base_compensation import BaseCompensator
from node_models.forecaster.settings import ForecasterRecipe
from node_models.forecaster.training import prepare_training_data, train_forecaster
from node_models.invariance import Spec
from node_models.settings import TargetPath
from node_models.training.training_state import ResumeFile
from node_safety_controller import InputError
from node_safety_controller.cli import main

torch.set_num_threads(1)
TIMES = np.arange(60) / 10
SHORT_RECIPE = (
    "model: {kind: forecaster, hidden: [8]}\nstages: [{epochs: 80, steps: 3, learning_rate: %s}]"
)


def generate_sine_runs(run_count, max_frequency=2.0, seed=0):
    """Generate sine runs, each with a random frequency and phase."""
    frequency, phase = (
        np.random.default_rng(seed).uniform((2, 0), (max_frequency, 7), (run_count, 2)).T
    )
    values = np.sin(frequency[:, None] * TIMES + phase[:, None])
    return Recording(
        [Trajectory(TIMES, run_values[:, None, None]) for run_values in values], ("x",)
    )


def create_recipe(epochs=150, steps=8, supervised=None, **model):
    return ForecasterRecipe(
        model={"hidden": [16], **model},
        solver={"method": "midpoint"},
        stages=[{"epochs": epochs, "steps": steps, "learning_rate": 0.02}],
        supervised=supervised,
        batch=32,
    )


def create_online_forecast(model, run, sample_count=30):
    forecast = Forecast(model)
    for t, values in zip(run.times[:sample_count], run.values, strict=False):
        forecast.observe(t, values)
    return forecast


def compute_forecast_error(model, data):
    """Return the mean absolute error of 1 s forecasts on `data`."""
    predictions = [
        create_online_forecast(model, run).predict(TIMES[30:40])[:, 0] for run in data.runs
    ]
    return np.abs(np.array(predictions) - [run.values[30:40, 0] for run in data.runs]).mean()


@pytest.mark.parametrize(
    "model",
    [
        {"order": 1, "latent": 3, "recent": 4},
        {"order": 2, "supervised": 1},
        {"order": 2, "form": "heavy_ball"},
        {"order": 3},
    ],
    ids=["latent", "second order", "heavy ball", "HiDeS"],
)
def test_modulators_distinguish_runs_with_different_dynamics(model):
    modulated_model = train_forecaster(
        prepare_training_data(
            create_recipe(dynamics_modulators=2, **model), generate_sine_runs(40, 5.0)
        )
    ).model
    assert compute_forecast_error(modulated_model, generate_sine_runs(10, 5.0, seed=1)) < 0.2
    if model == {"order": 2, "supervised": 1}:
        baseline = train_forecaster(
            prepare_training_data(create_recipe(**model), generate_sine_runs(40, 5.0))
        ).model
        assert compute_forecast_error(
            baseline, generate_sine_runs(10, 5.0, seed=1)
        ) > 2 * compute_forecast_error(modulated_model, generate_sine_runs(10, 5.0, seed=1))


@pytest.mark.parametrize("form", ["iterated", "free"])
def test_model_trained_at_10_hz_forecasts_at_arbitrary_times(form):
    forecast = create_online_forecast(
        train_forecaster(
            prepare_training_data(create_recipe(300, form=form), generate_sine_runs(8))
        ).model,
        Trajectory(TIMES, np.sin(2 * TIMES)),
    )
    times = forecast.time + np.random.default_rng(0).uniform(0, 1, 50)
    assert forecast.predict(times)[:, 0, 0] == pytest.approx(np.sin(2 * times), abs=0.05)


def test_spec_constrains_forecast_to_safe_set():
    forecast = load_forecaster("chaser_blind", "cpu")
    for t in TIMES:
        forecast.observe(t, TargetPath(phase=-2.0).get_position(t) + np.array((100.0, 0.0)))
    wall_spec, times = Spec(lambda x: 104.0 - x[:, 0, 0], gain=3.0, degree=3), 6 + TIMES
    unconstrained, constrained = forecast.predict(times), forecast.predict(times, specs=[wall_spec])
    assert 103.9 < constrained[:, 0, 0].max() < 104.001 < 105.5 < unconstrained[-1, 0, 0]
    assert constrained[:3] == pytest.approx(unconstrained[:3], abs=0.02)


def test_online_forecast_matches_validation_forecast():
    recipe = create_recipe(
        5, latent=2, recent=3, dynamics_modulators=2, static_modulators=1, window=8, history=15
    )
    data = generate_sine_runs(5, 5.0)
    result = train_forecaster(prepare_training_data(recipe, data))
    forecast = create_online_forecast(result.model, data.runs[-1], sample_count=15)
    assert forecast.predict(TIMES[14:23]) == pytest.approx(result.forecasts[:, 0].numpy(), abs=1e-4)


def test_modulators_track_samples_and_persist_across_gap():
    def estimate_modulators(*segments):
        forecast = load_forecaster("chaser_blind", "cpu")
        for start, end, frequency in segments:
            for t in np.arange(start, end, 0.05):
                forecast.observe(t, TargetPath(frequency=frequency).get_position(t))
        return forecast.modulators

    slow_modulators = estimate_modulators((0, 9, 0.3))
    fast_modulators = estimate_modulators((0, 9, 0.8))
    assert estimate_modulators((0, 2, 0.3)) is None
    assert estimate_modulators((-9, 0, 0.3), (0, 9, 0.8)) == pytest.approx(
        fast_modulators, abs=1e-4
    )
    without_history = estimate_modulators((15, 19.0, 0.8))
    with_history = estimate_modulators((0, 9, 0.3), (15, 19.0, 0.8))
    assert np.linalg.norm(with_history - slow_modulators) < 0.5 * np.linalg.norm(
        without_history - slow_modulators
    )


def test_resumed_training_gives_identical_weights(tmp_path):
    recipe = create_recipe(20).model_copy(update={"stages": create_recipe(20).stages * 2})
    training_data = prepare_training_data(recipe, generate_sine_runs(8))
    expected_weights = train_forecaster(training_data).model.state_dict()
    for stop_epoch in (7, 20, 31):
        resume_file = ResumeFile(tmp_path / f"{stop_epoch}.safetensors", training_data.recipe)

        def save_and_interrupt(state, stop_epoch=stop_epoch, resume_file=resume_file):
            if state.epoch == stop_epoch:
                resume_file.save(state)
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train_forecaster(training_data, on_validation=save_and_interrupt)
        assert load_forecaster(resume_file.path).architecture.columns == ("x",)
        validated_epochs = []
        resumed = train_forecaster(
            training_data,
            resume_state=resume_file.read(),
            on_validation=lambda state, epochs=validated_epochs: epochs.append(state.epoch),
        )
        assert validated_epochs[0] == stop_epoch + 1
        assert all(map(torch.equal, expected_weights.values(), resumed.model.state_dict().values()))
    with pytest.raises(InputError, match="a different recipe or different data"):
        ResumeFile(tmp_path / "7.safetensors", training_data.recipe, [np.ones(1)]).read()


@pytest.fixture
def run_train_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(rows, recipe=SHORT_RECIPE % 0.01, header="t,x"):
        Path("mine.yaml").write_text(recipe)
        np.savetxt("log.csv", rows, delimiter=",", header=header, comments="")
        exit_code = main(
            ["train", "mine.yaml", "--data", "log.csv", "--overwrite", "--device", "cpu"]
        )
        return exit_code, "".join(capsys.readouterr())

    return run_command


def test_invalid_data_or_divergence_leaves_checkpoint_unchanged(run_train_command):
    rows = np.column_stack((t := np.arange(300) / 10, np.sin(t)))
    exit_code, output = run_train_command(rows)
    assert (exit_code, "held-out RMS error" in output) == (0, True)
    assert sorted(path.name for path in Path().glob("mine.*")) == [
        "mine.png",
        "mine.safetensors",
        "mine.yaml",
    ]
    valid_checkpoint = Path("mine.safetensors").read_bytes()
    for arguments, message in (
        ((np.where(t[:, None] == 5.0, np.nan, rows),), "line 52"),
        ((rows[::-1],), "unsorted"),
        ((rows[:12],), "insufficient data"),
        ((rows * (1000, 1),), "give time in seconds"),
        ((rows, SHORT_RECIPE % 1e6), "diverged"),
    ):
        exit_code, output = run_train_command(*arguments)
        assert (exit_code, message in output) == (2, True), output
        assert Path("mine.safetensors").read_bytes() == valid_checkpoint
    assert not Path("mine.unfinished.safetensors").exists()
    assert main(["train", "mine.yaml", "--data", "log.csv", "--out", "log.csv", "--overwrite"]) == 2
    with pytest.raises(InputError, match="is series, which outputs no command"):
        load_policy("mine.safetensors", [[0, 0]])


def test_data_option_with_chaser_recipe_suggests_forecaster_recipes(capsys):
    assert main(["train", "chaser", "--data", "log.csv"]) == 2
    assert "recipe target" in capsys.readouterr().err


def simulate_chase(
    policy, path, duration, occlusion_time=math.inf, plant=lambda nominal_command: nominal_command
):
    pose = np.array([[*path.get_position(0.0), 0.0]])
    for t in np.arange(0, duration, 0.05):
        if t < occlusion_time:
            policy.observe_target(t, path.get_position(t))
        pose += 0.05 * plant(nominal_command := policy.step(t, pose))
    return np.linalg.norm(pose[0, :2] - path.get_position(duration)), nominal_command


def test_blind_chaser_tracks_occluded_target_until_forecast_horizon():
    path = TargetPath(speed=0.35, amplitude=1.6, frequency=0.75)
    errors = [
        simulate_chase(load_policy(name, [[0, 0]]), path, 14, 9)[0]
        for name in ("chaser_blind", "chaser")
    ]
    assert errors[0] < 0.4 < 0.5 * errors[1]
    for duration, occlusion_time, expected_reason in (
        (11, 4.5, "which is the forecast horizon"),
        (2, 1, "requires about"),
    ):
        policy = load_policy("chaser_blind", [[0, 0]])
        assert not simulate_chase(policy, path, duration, occlusion_time)[1].any()
        assert expected_reason in policy.reason


def simulate_occlusion(get_position, rate=50, outlier_offset=0.0):
    """Simulate 8 s of observations at `rate` Hz, then 4 s of occlusion.

    Return the policy, the final error in m, and the number of stopped ticks before the occlusion.
    """
    policy = load_policy("chaser_blind", [[0, 0]])
    pose = np.array([[*get_position(0), 0.0]])
    stopped_ticks = 0
    for tick in range(600):
        if tick <= 400 and tick % (50 // rate) == 0:
            policy.observe_target(
                tick / 50, get_position(tick / 50) + outlier_offset * (tick == 400)
            )
        pose += policy.step(tick / 50, pose) / 50
        stopped_ticks += bool(policy.reason) and tick <= 400
    return policy, np.linalg.norm(pose[0, :2] - get_position(12.0)), stopped_ticks


def test_outlier_in_last_observation_does_not_corrupt_forecast():
    clean_error, outlier_error = (
        simulate_occlusion(TargetPath().get_position, 10, outlier_offset)[1]
        for outlier_offset in (0.0, 0.6)
    )
    assert outlier_error < clean_error + 0.1 < 0.4


def test_out_of_distribution_path_stops_robot_but_slow_observations_do_not():
    assert (
        "training distribution" in simulate_occlusion(lambda t: np.array([0.0, 1.4 * t]))[0].reason
    )
    policy, _, stopped_ticks = simulate_occlusion(TargetPath().get_position, rate=1)
    assert (stopped_ticks, "0.5 s apart" in policy.reason) == (0, True)


def test_base_model_compensates_low_gain_and_preserves_stop_command(run_train_command):
    commands = np.repeat(np.random.default_rng(0).uniform(-1.5, 1.5, (60, 2)), 20, axis=0)
    positions = 0.05 * 0.7 * (commands.cumsum(axis=0) - commands)
    rows = np.column_stack(
        (np.arange(1200) / 20, positions, np.zeros(1200), commands, np.zeros(1200))
    )
    recipe = (Path(__file__).parents[2] / "config/recipes/base.yaml").read_text()
    assert (
        run_train_command(rows, recipe.replace("1500", "300"), "t,x,y,yaw,cmd_vx,cmd_vy,cmd_wz")[0]
        == 0
    )
    compensated, baseline = (
        load_policy(name, [[0, 0]], max_blind=1) for name in ("mine.safetensors", "chaser")
    )
    errors = [
        simulate_chase(
            policy, TargetPath(), 10, plant=lambda nominal_command: 0.7 * nominal_command
        )[0]
        for policy in (compensated, baseline)
    ]
    assert errors[0] < 0.4 * errors[1]
    assert not compensated.step(12.0, [[0, 0, 0]]).any()
    compensator, pose = BaseCompensator(load_forecaster("mine.safetensors")), np.zeros(3)
    forward_commands = [
        compensator.compensate_command(t, pose, np.array([0.5, 0.0, 0.0 + (t > 1.0)]))[0]
        for t in TIMES[:20]
    ]
    # the recording has no turns
    assert (forward_commands[9] > 0.5, forward_commands[11:]) == (True, [0.5] * 9)
    rows[:, 1:3] *= 1000
    assert (
        "does not match the measured motion"
        in run_train_command(rows, recipe, "t,x,y,yaw,cmd_vx,cmd_vy,cmd_wz")[1]
    )


def test_stored_checkpoint_reproduces_reference_forecast():
    forecast = load_forecaster(Path(__file__).parents[1] / "data/forecaster_1.safetensors", "cpu")
    for t in TIMES[:20]:
        forecast.observe(t, math.sin(2 * t))
    assert forecast.predict(2.35)[0, 0, 0] == pytest.approx(-0.747259, abs=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_training_matches_cpu_training():
    training_data = prepare_training_data(
        create_recipe(20, dynamics_modulators=2), generate_sine_runs(8)
    )
    on_cpu, on_cuda = (
        compute_forecast_error(train_forecaster(training_data, device).model, generate_sine_runs(2))
        for device in ("cpu", "cuda")
    )
    assert on_cuda == pytest.approx(on_cpu, abs=1e-3)


def test_module_policy_passes_inputs_and_stops_on_any_fault(make_config, wall_scan):
    def compute_command(ranges, target):
        if target[0, 0] > 5:
            raise RuntimeError("too far")
        return torch.stack((ranges[:, 4] / target[:, 0], target[:, 1]), dim=1)

    policy = ModulePolicy(compute_command, make_config(), ["ranges", "target"], beams=8)

    def step_policy(t, target=None, send_scan=True):
        policy.senses.update_odometry(t, (1, 1, math.pi / 2), (0, 0, 0))
        if send_scan:
            policy.senses.update_scan(t, *wall_scan(2.0))
        if target:
            policy.observe_target(t, target)
        return policy.step(t)

    assert (step_policy(0.0), "no target" in policy.reason) == ((0, 0, 0), True)
    assert step_policy(0.1, (0, 5)) == pytest.approx((0.5, 0, 1), abs=1e-3)
    assert (step_policy(0.2, (0, 9)), "too far" in policy.reason) == ((0, 0, 0), True)
    assert (step_policy(0.3, (0, 1)), "expected (vx, vy, wz)" in policy.reason) == ((0, 0, 0), True)
    assert (step_policy(2.0, (0, 5), send_scan=False), "scan" in policy.reason) == ((0, 0, 0), True)
