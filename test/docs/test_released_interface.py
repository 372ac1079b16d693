"""What the manual of version 0.1.0 shows must keep working, with the same spelling.

released_programs/ holds that manual's programs, and released_files/ holds files that version
wrote and the keys that it documented. Never edit them to suit a change in the source.
test/ros/test_released_nodes.py has the parts that need ROS.
"""

import inspect
import json
import re
import runpy
from operator import attrgetter
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from pydantic import BaseModel
from recordings import BagBuilder, record_step_response
from torch import nn

import node_models
from node_models import invariance
from node_models.energy import energy_penalty, integrate_capped
from node_models.forecaster.settings import ForecasterRecipe
from node_models.policy.parameters import PolicyParameters
from node_models.settings import ChaserRecipe, DriverRecipe
from node_models.training.recipes import load_recipe
from node_safety_controller import (
    Config,
    Fleet,
    InputError,
    Result,
    SafetyFilter,
    Status,
    load_config,
)
from node_safety_controller.cli import _create_parser
from node_safety_controller.config.file_loader import RVIZ, locate_file, read_yaml
from node_safety_controller.config.parameters import Options, Robot, Source
from sim_bridge.scenario.loader import load_scenario
from sim_bridge.scenario.schema import ScenarioFile

PROGRAMS = Path(__file__).with_name("released_programs")
FILES = Path(__file__).with_name("released_files")
ZERO = (0.0, 0.0, 0.0)
SCAN = {
    "ranges": np.full(360, 3.0),
    "angle_min": -np.pi,
    "angle_increment": np.pi / 180,
    "range_min": 0.1,
    "range_max": 12.0,
}


def run_program(name):
    """Run a released program, and return its global variables."""
    return runpy.run_path(str(PROGRAMS / f"{name}.py"))


def parse_floats(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d*", text)]


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [
        ("safety_filter", "(0.5, 0.0, 0.0) Status.PASSED\n"),
        ("fleet", "[0.05 0.   0.  ] Status.LIMITED \n"),
    ],
)
def test_filter_program_prints_released_output(capsys, name, expected_output):
    run_program(name)
    assert capsys.readouterr().out == expected_output


def test_hides_program_integrates_field():
    assert run_program("hides")["states"].shape == (21, 8, 3, 2)


def test_iteration_program_prints_fractional_step(capsys):
    run_program("iteration")
    assert parse_floats(capsys.readouterr().out) == pytest.approx([0.8**0.2], abs=1e-4)


def test_forecaster_program_prints_forecast(capsys):
    run_program("forecaster")
    assert parse_floats(capsys.readouterr().out) == pytest.approx([2.8, -0.87, 3.4, -0.93], abs=0.2)


def test_invariance_program_stays_in_disc():
    torch.manual_seed(0)
    variables = run_program("invariance")
    assert variables["states"].shape == (41, 8, 2)
    assert variables["in_the_disc"](variables["states"].flatten(0, 1)).min() > -1e-3


def test_safety_filter_methods_and_keywords():
    config = load_config(
        "holonomic",
        {
            "sources": ["scan", "cloud", "obstacles", "peers"],
            "cloud.mount": [0, 0, 0.3, 0, 0, 0],
            "keep_in": "[[-9, -9], [9, -9], [9, 9], [-9, 9]]",
            "zone_frame": "map",
        },
    )
    safety_filter = SafetyFilter(config)
    safety_filter.add_barrier(name="edge", h=lambda x, y, yaw: 5.0 - x)
    safety_filter.update_zone_frame(pose=ZERO)
    safety_filter.update_odometry(t=1.0, pose=ZERO, twist=(0.5, 0, 0), age=0.0)
    safety_filter.update_scan(t=1.0, **SCAN, source="scan", age=0.0)
    safety_filter.update_cloud(t=1.0, points=[(0.0, 3.0, 0.0)], source="cloud", age=0.0)
    safety_filter.update_obstacles(t=1.0, rows=[(0.5, 0, 0, 0, 0.2)], age=0.0)
    safety_filter.update_peers(t=1.0, rows=[(0, -2, 0, 0, 0.2)], ids=[7], frame=ZERO, age=0.0)
    result = safety_filter.step(t=1.0, wish=(0.5, 0, 0), steer=None)
    assert isinstance(config, Config) and isinstance(result, Result)
    assert len(result.command) == 3 and result.status is not Status.PASSED
    assert (result.limiter.name, len(result.limiter.point)) == ("obstacles", 2)
    assert result.clearance < 0.2 and result.steer == 0 and isinstance(result.reason, str)
    assert len(safety_filter.announcement()) == len(safety_filter.announcement(frame=ZERO))
    assert safety_filter.surroundings().shape[1] == 5
    safety_filter.overrule(ZERO)
    assert safety_filter.step(1.02, wish=None).status is Status.NO_WISH
    safety_filter.forget_peers()
    safety_filter.rewind(t=0.0)
    safety_filter.estop = True
    assert safety_filter.step(0.0, (0.5, 0, 0)).status is Status.ESTOP
    with pytest.raises(InputError):
        load_config("holonomic", {"margin": -1})


def test_status_values():
    released_values = (
        "passed limited steered infeasible braking stuck no_wish stale_input bad_input estop"
    )
    assert set(released_values.split()) <= {status.value for status in Status}


def test_fleet_methods_and_keywords():
    fleet = Fleet(configs=[load_config("holonomic", {"sources": ["peers"]})] * 3, threads=None)
    poses = np.array([(0.0, 0, 0), (3, 0, 0), (6, 0, 0)])
    nominal_commands = np.array([(0.5, 0, 0), (np.nan,) * 3, (0.5, 0, 0)])
    assert isinstance(fleet[2], SafetyFilter)
    fleet[2].estop = True
    _, statuses = fleet.step(t=0.0, poses=poses, twists=np.zeros((3, 3)), wishes=nominal_commands)
    assert list(statuses) == [Status.LIMITED, Status.NO_WISH, Status.ESTOP]
    assert fleet.result(1).status is Status.NO_WISH
    fleet.forget(2)


def test_field_and_energy_keywords():
    node_models.HiDeS(1, dim=2)
    node_models.HiDeS(2, dim=2, heavy_ball=True)
    node_models.HiDeS(2, dim=2, chained=False)
    assert energy_penalty(velocity=torch.ones(4, 1, 2), cap=1.0) > 0
    field, state = node_models.HiDeS(2, dim=2), torch.zeros(1, 2, 2)
    assert len(integrate_capped(field=field, state=state, step=0.1, steps=2, cap=1.0)) == 3


def test_iteration_keywords():
    layer = node_models.Iteration.affine(matrix=[[0.25]], offset=[0.0])
    assert layer(torch.ones(1, dtype=torch.float64), 0.5).item() == pytest.approx(0.5)
    inspect.signature(node_models.Iteration.fit).bind([], [], warps=2)


class InputField(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, t, x, signal=0.0):
        return self.layer(x + 1.0) + signal


@pytest.mark.parametrize(
    "route_name", ["OutputLayer", "HiddenLayer", "AffineInput", "NonAffineInput"]
)
def test_invariance_route_keywords(route_name):
    torch.manual_seed(0)
    field = InputField()
    layer_options = {"layer": field.layer, "rows": [0, 1], "columns": [0, 1]}
    input_options = {"signal": torch.zeros(1, 2), "columns": [0, 1]}
    options = {
        "OutputLayer": layer_options,
        "HiddenLayer": layer_options | {"recovery": 10, "penalty": 100},
        "AffineInput": input_options,
        "NonAffineInput": input_options | {"bandwidth": 20},
    }
    route = getattr(invariance, route_name)(**options[route_name])
    spec = invariance.Spec(h=lambda x: 1 - x[:, 0], gain=10, degree=1, learn=None, name="")
    model = invariance.Invariant(field, [spec], route, strict=False, backend="eager")
    model.start(x=torch.zeros(1, 2))
    states = model.trajectory(x=torch.zeros(1, 2), times=torch.tensor([0.0, 0.01]), method="euler")
    assert states.shape == (2, 1, 2) and not model.faults


def test_projection_keywords():
    invariance.project(rows=torch.ones(1, 1, 2), bounds=torch.ones(1, 1))
    assert issubclass(invariance.InvarianceError, Exception)


def test_chaser_policy_methods():
    policy = node_models.load_policy(checkpoint="chaser", offsets=[(-1.6, 0.0)])
    assert isinstance(policy, node_models.ChasePolicy)
    policy.observe_target(0.0, (3.0, 0.0))
    assert policy.step(t=0.0, poses=np.zeros((1, 3))).shape == (1, 3)


@pytest.mark.parametrize(
    ("checkpoint", "preset"), [("barn", "jackal_barn"), ("overtake", "f1tenth")]
)
def test_driver_policy_methods(checkpoint, preset):
    config = load_config(preset, {"scan.mount": [0, 0, 0]})
    policy = node_models.load_driver(checkpoint=checkpoint, config=config, speed=1.0)
    assert isinstance(policy, node_models.DrivePolicy)
    policy.observe_path(points=[(0.0, 0.0), (2.0, 0.0)])
    for t in (0.0, 0.05):
        policy.senses.update_odometry(t, ZERO, ZERO)
        policy.senses.update_scan(t, **SCAN)
        nominal_command = policy.step(t=t)
    assert nominal_command[0] > 0


def test_module_policy_inputs():
    def compute_command(pose, twist, ranges, target):
        assert [tensor.shape[1] for tensor in (pose, twist, ranges, target)] == [3, 3, 72, 2]
        return torch.tensor([[0.25, 0.5]])

    policy = node_models.ModulePolicy(
        module=compute_command,
        config=load_config("differential"),
        inputs=["pose", "twist", "ranges", "target"],
    )
    policy.senses.update_odometry(0.0, ZERO, ZERO)
    policy.senses.update_scan(0.0, **SCAN)
    policy.observe_target(0.0, (2.0, 0.0))
    assert tuple(policy.step(0.0)) == (0.25, 0.0, 0.5)


def test_forecast_respects_specs():
    forecast = node_models.load_forecaster("chaser_blind")
    assert isinstance(forecast, node_models.Forecast)
    for t in np.arange(0, 5, 0.1):
        forecast.observe(t, (0.4 * t, np.sin(0.6 * t)))
    spec = invariance.Spec(lambda state: 2.5 - state[:, 0, 0], 3.0, 3)
    assert forecast.predict(times=[7.0], specs=[spec])[0, 0, 0] < 2.51


@pytest.mark.parametrize(
    ("name", "released_forecast"),
    [
        ("latent", [-0.09013, -0.19092]),
        ("heavy_ball", [-0.05667, -0.6296]),
        ("iterated", [0.20024, -0.40681]),
    ],
)
def test_released_checkpoint_gives_released_forecast(name, released_forecast):
    forecast = node_models.load_forecaster(FILES / f"{name}.safetensors")
    for t in np.arange(0, 3, 0.1):
        forecast.observe(t, (np.sin(t), np.cos(0.7 * t)))
        if name == "heavy_ball":
            forecast.apply(t=t, inputs=[0.5])
    assert forecast.predict([3.2])[0, 0] == pytest.approx(released_forecast, abs=1e-4)


def test_released_parameter_file_loads():
    assert load_config(FILES / "robot_0.params.yaml").robot.max_speed == 2.0


def test_released_summary_compares(call):
    path = FILES / "summary.json"
    assert call("compare", path, path, "--max-rise", "interventions=10%")[0] == 0


def find_settings_class(annotation):
    """Return the settings class in a type such as `tuple[Stage, ...] | None`, or None."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(find_settings_class, get_args(annotation))), None)


def assert_accepts_keys(settings_class, keys):
    fields = {field.alias or name: field for name, field in settings_class.model_fields.items()}
    for key in keys:
        ((name, section_keys),) = key.items() if isinstance(key, dict) else [(key, [])]
        assert name in fields, settings_class
        if section_keys:
            assert_accepts_keys(find_settings_class(fields[name].annotation), section_keys)


@pytest.mark.parametrize(
    "settings_class",
    [
        Robot,
        Options,
        Source,
        PolicyParameters,
        ChaserRecipe,
        DriverRecipe,
        ForecasterRecipe,
        ScenarioFile,
    ],
    ids=attrgetter("__name__"),
)
def test_settings_accept_released_keys(settings_class):
    assert_accepts_keys(settings_class, read_yaml(FILES / "keys.yaml")[settings_class.__name__])


@pytest.mark.parametrize(
    ("load_file", "names"),
    [
        (load_config, "turtlebot3 turtlebot4 jackal jackal_barn f1tenth holonomic differential"),
        (load_recipe, "chaser target base series barn overtake"),
        (load_scenario, "chase chase_differential chase_blind swap doorway crowd"),
        (load_scenario, "overtake overtake_varied barn"),
        (lambda name: locate_file(name, RVIZ), "fleet robot replay"),
    ],
)
def test_shipped_names_load(load_file, names):
    for name in names.split():
        load_file(name)


@pytest.mark.parametrize(
    "command",
    [
        "run chase --duration 5 --out DIR --overwrite --json --gui --set filter.rate=20",
        "eval chase --duration 5 --out DIR --overwrite --json --gui --set filter.margin=0.05,0.1",
        "eval chase --episodes 50 --seed 1 --jobs 2 --no-filter",
        "eval chase --scheduler tcp://HOST:8786",
        "replay BAG --config robot.yaml --topic odom=/odom --set margin=0.1 --policy barn",
        "replay BAG --config robot.yaml --stationary --out DIR --overwrite --json",
        "calibrate BAG --config turtlebot3 --topic odom=/odom --json",
        "compare A B --max K=1 --min K=1 --max-rise K=10% --max-drop K=0.02 --json",
        "train base --data BAG --topic odom=/wheel/odom --out FILE --overwrite --device cpu",
        "node safety_filter --ros-args --params-file robot.yaml -p shadow:=true",
        "node policy --ros-args -p checkpoint:=chaser",
        "node sim_bridge --ros-args -p onboard:=true",
    ],
)
def test_command_line_parses(command):
    assert callable(_create_parser().parse_args(command.split()).handler)


def assert_has_keys(summary, keys):
    assert set(keys.split()) - summary.keys() == set()


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (
            "chase_blind",
            "robots collisions collision_rate min_clearance success_rate interventions fault_ticks "
            "faults intervals per_episode slot_error slot_error_all return_error straight_on_error",
        ),
        (
            "crowd",
            "arrival_rate travel_ratio people_touched people_from_nowhere people_driven_into",
        ),
        ("barn", "travel_time barn_score"),
        ("doorway --set filter.margin=0.05,0.1", "variants"),
    ],
)
def test_evaluation_summary_keys(call, arguments, keys):
    options = "--episodes 1 --jobs 1 --duration 0.2 --json"
    assert_has_keys(json.loads(call("eval", *arguments.split(), *options.split())[1]), keys)


def test_replay_summary_keys_and_files(call, tmp_path):
    recording = BagBuilder().record_wall_approach(1.5, wall=1.0)
    recording.rows += [
        (time_ns - 1, "/cmd_vel_nominal", message)
        for time_ns, topic, message in recording.rows
        if topic == "/cmd_vel"
    ]
    bag = recording.write(tmp_path / "bag")
    summary = json.loads(
        call("replay", bag, "--config", "differential", "--out", "out", "--json")[1]
    )
    assert_has_keys(
        summary,
        "scans ticks interventions intervention_rate limiters fault_ticks faults statuses "
        "min_clearance agreement worst_moments topics wish mounts notes",
    )
    intervention = next(
        event for event in summary["worst_moments"] if event["kind"] in summary["statuses"]
    )
    assert_has_keys(intervention, "t kind cause wish command")
    for name in ("summary.json", "report.html", "replay.mcap"):
        assert (tmp_path / "out" / name).exists()


def test_calibration_keys(call, tmp_path):
    bag = record_step_response({"delay": 0.1}).write(tmp_path / "bag")
    parameter_file = call("calibrate", bag)[1]
    for key in ("delay", "max_accel", "max_yaw_accel", "max_speed", "max_yaw_rate"):
        assert f" {key}: " in parameter_file
