"""Tests of recording readers and derivative estimation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("rosbags")

from recordings import EPOCH, BagBuilder

from node_models.data.derivatives import estimate_derivatives, select_smoothing_width
from node_models.data.loader import read_data
from node_models.data.motion import integrate_travel, reconstruct_poses
from node_models.data.trajectories import Trajectory
from node_models.forecaster.settings import ForecasterRecipe
from node_safety_controller import InputError
from node_safety_controller.adapters.messages import set_pose

VALID_CSV = "t,x,y\n0,1,2\n0.1,1.5,2\n0.2,2,2.5\n"


def create_recipe(role="series", data=(), **model):
    stages = [{"epochs": 1, "steps": 1, "learning_rate": 1}]
    model = {"role": role, "sees_position": False, **model}
    return ForecasterRecipe(model=model, data=dict(data), stages=stages)


def read_csv_text(tmp_path, text, **options):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return read_data(tmp_path / "log.csv", create_recipe(**options))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace(",", ";").replace(".", ","),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", ", ").upper(),
        "Position over time\n\n" + VALID_CSV.replace("\n0.1", "\n,,\n\n0.1"),
        "# " + VALID_CSV.replace(",", " "),
        VALID_CSV.replace("t,x,y", '"Time (s)","x [m]","y [m]"'),
        ",t,x,y\n0,0,1,2\n1,0.1,1.5,2\n2,0.2,2,2.5\n",
    ],
)
def test_csv_dialects_give_identical_recordings(tmp_path, text):
    recording, expected = read_csv_text(tmp_path, text), read_csv_text(tmp_path, VALID_CSV)
    assert recording.columns == expected.columns == ("x", "y")
    assert np.array_equal(recording.runs[0].values, expected.runs[0].values)
    assert recording.runs[0].times.tolist() == [0, 0.1, 0.2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_CSV.replace("1.5", "nan"), "line 3: x is 'nan'"),
        (VALID_CSV.replace("1.5", ""), "line 3: x is ''"),
        (VALID_CSV.replace("0.2", "0.05"), "line 4: times are unsorted"),
        (VALID_CSV.replace("0.2", "0.1"), "line 4: times are unsorted or repeated"),
        (VALID_CSV.replace("t,", "time (ms),"), "names the time column, in seconds"),
        (VALID_CSV.replace("1.5", "1,5"), "line 3: has more cells"),
        (VALID_CSV.replace("y", "x"), "exactly one column named x"),
        ("t,x,y\n", "insufficient data"),
    ],
)
def test_invalid_csv_is_rejected_with_line_number_or_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_csv_text(tmp_path, text)


@settings(max_examples=150)
@given(st.lists(st.text('tx01.,;"\n -edu\0', max_size=12), max_size=6))
def test_arbitrary_text_is_parsed_or_raises_input_error(tmp_path_factory, lines):
    directory = tmp_path_factory.getbasetemp()
    try:
        runs = read_csv_text(directory, "t,x\n" + "\n".join(lines)).runs
    except InputError as error:
        assert "log.csv" in str(error)
    else:
        assert all(np.isfinite(run.values).all() and (np.diff(run.times) > 0).all() for run in runs)


def test_base_data_with_nanosecond_times_is_rejected(tmp_path):
    rows = "".join(f"{k * 10**9},{k},0,0,1,0\n" for k in range(99))
    with pytest.raises(InputError, match="use m, rad and s"):
        read_csv_text(tmp_path, "%time,x,y,yaw,cmd_vx,cmd_wz\n" + rows, role="base")


def test_runs_inputs_and_derivatives_are_detected_by_column_name(tmp_path):
    recording = read_csv_text(tmp_path, "run,t,x,dx,u\na,0,1,2,3\nb,0,7,8,9\na,1,4,5,6\n")
    assert (recording.columns, recording.inputs) == (("x",), ("u",))
    assert [run.values[:, :, 0].tolist() for run in recording.runs] == [[[1, 2], [4, 5]], [[7, 8]]]
    configured = read_csv_text(tmp_path, "t,x,v\n0,1,2\n", data={"derivatives": [["V"]]})
    assert configured.runs[0].values.tolist() == [[[1], [2]]]


def test_numpy_files_hold_one_or_multiple_runs(tmp_path):
    t, x = np.arange(5) / 10, np.arange(30.0).reshape(3, 5, 2)
    np.savez(tmp_path / "many.npz", t=t, x=x, dx=-x, seed=3)
    multi_run = read_data(tmp_path / "many.npz", create_recipe())
    assert np.array_equal([run.values for run in multi_run.runs], np.stack((x, -x), axis=2))
    (tmp_path / "runs").mkdir()
    for index, run in enumerate(x):
        np.save(tmp_path / f"runs/{index}.npy", run)
    per_file = read_data(tmp_path / "runs", create_recipe(data={"period": 0.1}))
    assert np.array_equal([run.values[:, 0] for run in per_file.runs], x)
    assert per_file.runs[2].times == pytest.approx(t)
    np.save(tmp_path / "timed.npy", np.column_stack((t, x[0] / 100)))
    assert read_data(tmp_path / "timed.npy", create_recipe("target")).columns == ("x", "y")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"t": [0, 1], "x": [1, np.nan]}, "row 1: x is nan"),
        ({"t": [1, 0], "x": [1, 2]}, "row 1: times are unsorted"),
        ({"t": [0, 1], "x": [1, 2, 3]}, "shape"),
        ({"x": [1, 2]}, "no array named t"),
        ({"t": [0, 1], "x": np.array([{}, {}])}, "Python objects"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "log.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_data(tmp_path / "log.npz", create_recipe())


def write_bag(path, odometry, commands, skew):
    """Write `odometry` rows (t, x, y, yaw) and `commands` rows (t, vx, wz).

    The twist in the odometry messages is deliberately wrong.
    """
    builder = BagBuilder()
    for t, *pose in odometry:
        builder.add_odometry(t, 0.0, 0.0, "/bot/odom", skew, yaw_rate=125.0)
        set_pose(builder.rows[-1][2].pose.pose, *pose)
    for t, speed, yaw_rate in commands:
        builder.add_command(t, speed, "/bot/cmd_vel", yaw_rate)
    builder.write(path)


def test_bag_gives_base_travel_for_commanded_segments(tmp_path):
    t = np.arange(0, 10, 0.05)
    yaw = 2.0 * (t - t[0])
    odometry = np.column_stack((t, np.sin(yaw) / 4, (1 - np.cos(yaw)) / 4, yaw))
    odometry[60:, 1] += 5.0  # odometry reset
    odometry[20, 1] = np.nan
    write_bag(tmp_path / "bag", odometry, [(stamp, 0.5, 2.0) for stamp in t[10:140]], skew=300.0)
    recording = read_data(tmp_path / "bag", create_recipe("base"))
    time_ranges = [run.times[[0, -1]] - EPOCH for run in recording.runs]
    assert np.ravel(time_ranges) == pytest.approx([0.5, 2.95, 3.0, 7.95], abs=0.06)
    last_run = recording.runs[1]
    rates = estimate_derivatives(last_run, last_run.times, 2, 0.3)[:, 1]
    assert rates == pytest.approx(np.tile([0.5, 0.0, 2.0], (len(rates), 1)), abs=0.01)
    assert "dropped 1 messages" in " ".join(recording.notes)
    with pytest.raises(InputError, match="--topic target=NAME"):
        read_data(tmp_path / "bag", create_recipe("target"))
    with pytest.raises(InputError, match="/other is not a non-empty Odometry topic"):
        read_data(tmp_path / "bag", create_recipe("base", data={"topics": {"odom": "/other"}}))


@given(st.lists(st.tuples(*[st.floats(-1, 1)] * 3), min_size=1, max_size=20))
def test_reconstruct_poses_inverts_integrate_travel(displacements):
    poses = np.cumsum([(0, 0, 0), *displacements], axis=0)
    assert reconstruct_poses(integrate_travel(poses)) == pytest.approx(poses, abs=1e-9)


@given(st.integers(0, 1000), st.booleans(), st.floats(0, 1))
def test_cubic_derivatives_are_exact_for_irregular_sampling(seed, causal, width):
    rng = np.random.default_rng(seed)
    times, cubic = rng.uniform(0.05, 0.2, 30).cumsum(), np.polynomial.Polynomial(rng.normal(size=4))
    estimates = estimate_derivatives(
        Trajectory(times, cubic(times)[:, None, None]), times[5:], 3, width, causal
    )
    for block in range(3):
        assert estimates[:, block, 0] == pytest.approx(cubic.deriv(block)(times[5:]), abs=1e-4)


def test_estimated_derivatives_outperform_finite_differences_on_noisy_samples():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 30, 1000))
    run = Trajectory(times, rng.normal(np.sin(times), 0.01)[:, None, None])
    estimates = estimate_derivatives(run, times, 3, select_smoothing_width([run], 3))[50:-50, :, 0]
    assert np.std(estimates[:, 1] - np.cos(times[50:-50])) < 0.02
    assert np.std(estimates[:, 2] + np.sin(times[50:-50])) < 0.05
    assert np.std(np.gradient(run.values[:, 0, 0], times) - np.cos(times)) > 1


def test_causal_estimate_ignores_future_samples_and_measured_derivative_is_used():
    times, values = np.arange(40) / 10, np.random.default_rng(0).normal(size=(40, 1, 1))
    from_all_samples, from_past_samples = (
        estimate_derivatives(
            Trajectory(times[:sample_count], values[:sample_count]), times[10:20], 3, 0.4, True
        )
        for sample_count in (40, 20)
    )
    assert from_all_samples == pytest.approx(from_past_samples)
    run_with_velocity = Trajectory(
        times, np.concatenate((values, np.full_like(values, 7.0)), axis=1)
    )
    assert estimate_derivatives(run_with_velocity, times, 3, 0.4)[:, 1:, 0] == pytest.approx(
        np.tile([7, 0], (40, 1)), abs=1e-6
    )
