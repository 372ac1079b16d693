import json
import subprocess
import sys
from importlib import import_module

import pytest

pytest.importorskip("pybullet")

from node_models.training.checkpoint import read_checkpoint, write_checkpoint
from node_safety_controller.config.file_loader import CONFIG, locate_file


def test_chase_holds_slots_without_collision(nsc):
    process = nsc("eval", "chase", "--episodes", 4, "--json")
    summary = json.loads(process.stdout)
    assert (process.returncode, summary["robots"], summary["collisions"]) == (0, 8, 0)
    assert summary["min_clearance"] > 0.04
    assert summary["success_rate"] == 1
    assert summary["slot_error"] < 0.3


def test_differential_robots_chase_without_collision(nsc):
    summary = json.loads(nsc("eval", "chase_differential", "--episodes", 2, "--json").stdout)
    assert summary["collisions"] == 0
    assert summary["success_rate"] > 0.8


def test_chase_collides_without_filter(nsc):
    process = nsc("eval", "chase", "--episodes", 1, "--no-filter", "--json")
    assert process.returncode == 1
    assert json.loads(process.stdout)["collisions"] > 0


def test_result_depends_on_seed_but_not_on_job_count(nsc):
    def run_episodes(*options):
        process = nsc("eval", "chase", "--duration", 3, "--episodes", 2, "--json", *options)
        return json.loads(process.stdout)["per_episode"]

    first, second = run_episodes("--jobs", 1)
    assert first["min_clearance"] != second["min_clearance"]
    assert run_episodes("--jobs", 2, "--seed", 1)[0] == second


def test_report_escapes_names_and_replacing_results_requires_overwrite(nsc, tmp_path):
    (tmp_path / "<img src=x>.yaml").write_text("duration: 0.5")
    command = ("eval", "<img src=x>.yaml", "--episodes", 1, "--out", "out")
    assert nsc(*command).returncode == 0
    report_html = (tmp_path / "out/report.html").read_text()
    assert "&lt;img src=x&gt;" in report_html
    assert "<img" not in report_html
    assert json.loads((tmp_path / "out/summary.json").read_text())["duration"] == 0.5
    assert nsc(*command).returncode == 2
    assert nsc(*command, "--overwrite").returncode == 0


@pytest.mark.parametrize("subcommand", ["eval", "run"])
@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (None, "no such scenario"),
        ("fleet: [1, 2", "bad YAML"),
        ("duraton: 3", "did you mean 'duration'"),
        ("fleet: {config: negative.yaml}", "negative.yaml: robot.max_speed"),
        ("policy: {checkpoint: partial.safetensors}", "partial.safetensors: truncated"),
        ("fleet: {spacing: 0.1}", "fleet.spacing"),
    ],
)
def test_bad_input_prints_one_line_and_exits_with_code_2(
    nsc, tmp_path, subcommand, content, expected_message
):
    config_text = locate_file("holonomic", CONFIG).read_text()
    (tmp_path / "negative.yaml").write_text(config_text.replace("max_speed: ", "max_speed: -"))
    (tmp_path / "partial.safetensors").write_bytes(
        read_checkpoint("chaser").path.read_bytes()[:9000]
    )
    if content:
        (tmp_path / "custom.yaml").write_text(content)
    process = nsc(subcommand, "custom.yaml")
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert "custom.yaml" in process.stderr
    assert expected_message in process.stderr
    assert not (tmp_path / "runs").exists()


def test_summary_reports_lidar_dropout(nsc, tmp_path):
    (tmp_path / "dropout.yaml").write_text("{duration: 1, lidar: {dropout: 1}}")
    assert "scan: nothing received yet" in nsc("eval", "dropout.yaml", "--episodes", 1).stdout


def test_failed_run_preserves_previous_results(nsc, tmp_path):
    pytest.importorskip("rclpy")
    checkpoint = read_checkpoint("chaser")
    write_checkpoint(checkpoint._replace(path=tmp_path / "empty.safetensors", weights={}))
    (tmp_path / "custom.yaml").write_text("policy: {checkpoint: empty.safetensors}")
    (tmp_path / "out/bag").mkdir(parents=True)
    (tmp_path / "out/summary.json").write_text("old")
    assert nsc("run", "custom.yaml", "--out", "out", "--overwrite").returncode == 2
    assert sorted(path.name for path in (tmp_path / "out").rglob("*")) == ["bag", "summary.json"]
    assert (tmp_path / "out/summary.json").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("-p", "shadow:=true", "--ros-args"), "after --ros-args"),
        (("--ros-args", "-p", "robots:=[a-1]"), "a-1"),
    ],
)
def test_invalid_node_options_are_rejected(nsc, arguments, expected_message):
    pytest.importorskip("rclpy")
    process = nsc(
        "node", "safety_filter", *arguments, "--params-file", locate_file("holonomic", CONFIG)
    )
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert expected_message in process.stderr


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_error_names_missing_extra():
    process = run_python(
        "import sys; sys.modules['safetensors'] = None;"
        "from node_safety_controller.cli import main; sys.exit(main(['eval', 'chase']))"
    )
    assert process.returncode == 2
    assert "pip install '.[sim]'" in process.stderr  # covers every dependency of the subcommand


def test_error_names_required_ros_distribution(call, monkeypatch):
    def start_node_on_humble(_):
        raise ModuleNotFoundError(name="rclpy.event_handler")

    monkeypatch.setattr("node_safety_controller.cli._start_node", start_node_on_humble)
    code, _, error = call("node", "safety_filter")
    assert code == 2 and "need Jazzy" in error


OLD_COVERAGE_STUB = "import sys, types; sys.modules['coverage'] = types.ModuleType('coverage');"


def test_attribute_error_in_dependency_is_shown_by_lazy_import():
    process = run_python(OLD_COVERAGE_STUB + "from node_safety_controller import SafetyFilter")
    assert "module 'coverage' has no attribute 'types'" in process.stderr.splitlines()[-1]


def test_node_exits_with_cause_of_failed_import():
    pytest.importorskip("rclpy")
    arguments = ["node", "safety_filter", "--ros-args", "--params-file"]
    arguments.append(str(locate_file("holonomic", CONFIG)))
    process = run_python(
        f"{OLD_COVERAGE_STUB} "
        f"from node_safety_controller.cli import main; sys.exit(main({arguments}))"
    )
    assert process.returncode == 3
    assert "module 'coverage' has no attribute 'types'" in process.stderr


def test_missing_submodule_is_not_reported_as_missing_package(call, monkeypatch):
    monkeypatch.setattr(
        "node_safety_controller.cli._start_node", lambda _: import_module("numpy.x")
    )
    code, _, error = call("node", "safety_filter")
    assert code == 2 and "No module named 'numpy.x'" in error and "not installed" not in error


def test_osqp_solver_without_osqp_names_fix():
    process = run_python(
        "import sys; sys.modules['osqp'] = None;"
        "import node_safety_controller.cbf.solvers as s; s.OsqpSolver()"
    )
    assert "InputError: solver: osqp is not installed" in process.stderr


def test_argument_parser_imports_no_large_dependency():
    process = run_python(
        "import sys; from node_safety_controller.cli import _create_parser; _create_parser();"
        "print({'numpy', 'pydantic', 'torch', 'rclpy'} & set(sys.modules))"
    )
    assert process.stdout == "set()\n"
