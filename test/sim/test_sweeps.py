"""Tests of `nsc eval` parameter sweeps on each executor, and of `nsc compare`."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("pybullet")
from scipy import stats

from node_safety_controller import InputError
from node_safety_controller.config.overrides import apply_overrides, parse_sweep_values
from sim_bridge.evaluation import confidence_intervals, runner, sweep

SWEEP_COMMAND = ("eval", "ring.yaml", "--episodes", 4, "--json", "--set", "filter.margin=0.05,0.15")


@pytest.fixture(autouse=True)
def ring_scenario(tmp_path):
    text = "{duration: 5, trips: {pattern: ring, radius: 1}, fleet: {count: 3, sources: [peers]}}"
    (tmp_path / "ring.yaml").write_text(text)


def test_results_match_across_serial_pool_and_cluster_with_lost_worker(call, tmp_path):
    distributed = pytest.importorskip("distributed")
    code, serial_output, _ = call(*SWEEP_COMMAND, "--jobs", 1)
    small_margin, large_margin = json.loads(serial_output)["variants"]
    assert code == 0 and large_margin["parameters"] == {"filter.margin": 0.15}
    assert small_margin["min_clearance"] + 0.05 < large_margin["min_clearance"]
    low, high = small_margin["intervals"]["travel_ratio"]
    assert low < small_margin["travel_ratio"] < high
    assert call(*SWEEP_COMMAND, "--jobs", 2)[1] == serial_output

    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster:
        cache_file, counts_at_kill = tmp_path / "out/episodes.jsonl", []

        def kill_one_worker():
            deadline = time.monotonic() + 120
            while not cache_file.exists() and time.monotonic() < deadline:
                time.sleep(0.005)
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
            counts_at_kill.append(cache_file.read_text().count("\n"))

        (kill_thread := threading.Thread(target=kill_one_worker)).start()
        cluster_output = call(
            *SWEEP_COMMAND, "--scheduler", cluster.scheduler_address, "--out", "out"
        )[1]
        kill_thread.join()
    assert cluster_output == serial_output and counts_at_kill[0] < 8


@pytest.mark.parametrize(
    "output_options", [(), ("--out", "out")], ids=["cache", "output_directory"]
)
def test_interrupted_sweep_resumes(call, tmp_path, monkeypatch, output_options):
    command, executed_seeds = (*SWEEP_COMMAND, "--jobs", 1, "--duration", 1), []
    expected_output = call(*command)[1]

    def run_interrupted_job(*args):
        executed_seeds.append(args[1])
        if len(executed_seeds) == 6:
            raise KeyboardInterrupt
        return sweep.run_job(*args)

    monkeypatch.setattr(runner, "run_job", run_interrupted_job)
    assert call(*command, *output_options)[0] == 130
    if output_options:
        with (tmp_path / "out/episodes.jsonl").open("a") as cache_file:
            cache_file.write('{"variant": "truncated entry')
    _, resumed_output, stderr = call(*command, *output_options)
    assert (
        resumed_output == expected_output
        and "5 of 8" in stderr
        and executed_seeds[6:9] == [1, 2, 3]
        and len(executed_seeds) <= 10
    )
    if output_options:
        assert '"frames":[{' in (tmp_path / "out/report.html").read_text()
        assert "8 of 8" in call(*command, *output_options, "--overwrite")[2]
        assert "resuming" not in call(*command, *output_options, "--overwrite", "--no-filter")[2]
    else:
        assert "resuming" not in call(*command)[2]


def test_worker_needs_same_code_version_but_no_client_files(tmp_path):
    (variant,) = sweep.create_variants("chase", {"duration": 0.3}, {}, True, None)
    scenario_without_file = variant.scenario._replace(checkpoint=tmp_path / "elsewhere.safetensors")
    expected = sweep.run_job(variant, 0, False, False)
    assert (
        sweep.run_job(variant._replace(scenario=scenario_without_file), 0, False, False) == expected
    )
    with pytest.raises(InputError, match="another version"):
        sweep.run_job(variant._replace(code_digest="old"), 0, False, False)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--set", "filter.margn=1"), "did you mean 'margin'"),
        (("--set", "noise.range=0,-1"), "noise.range"),
        (("--set", "filter.shadow=true,false"), "give identical simulations"),
        (("--set", "duration=[1"), "--set duration"),
        (("--episodes", 10**6), "over the limit"),
        (("--scheduler", "smoke://127.0.0.1"), "--scheduler smoke"),
        (("--gui",), "DISPLAY"),
    ],
)
def test_invalid_sweep_is_rejected_before_running(call, monkeypatch, options, expected_message):
    monkeypatch.delenv("DISPLAY", raising=False)
    code, _, stderr = call("eval", "ring.yaml", *options)
    assert code == 2 and expected_message in stderr


@given(st.text("ab.", max_size=5), st.text("1a,.[]{}:&*!'\" -\n", max_size=12))
def test_any_override_is_applied_or_raises_input_error(key, text):
    tree = {"a": {"b": 1}}
    with suppress(InputError):
        for value in parse_sweep_values([(key, text)])[key]:
            apply_overrides(tree, {key: value})
    assert tree == {"a": {"b": 1}}


def test_confidence_intervals_match_scipy():
    wilson_interval = stats.binomtest(17, 20).proportion_ci(method="wilson")
    assert confidence_intervals.compute_rate_interval([1.0] * 17 + [0.0] * 3) == pytest.approx(
        wilson_interval, abs=1e-4
    )
    student_interval = stats.ttest_1samp([1.0, 2.0, 4.0], 0).confidence_interval()
    assert confidence_intervals.compute_mean_interval([1.0, 2.0, 4.0]) == pytest.approx(
        student_interval, abs=1e-4
    )


def test_violated_threshold_fails_comparison(call, tmp_path):
    command = ("eval", "ring.yaml", "--episodes", 2, "--jobs", 1)
    assert call(*command, "--out", "a")[0] == 0
    (tmp_path / "b.json").write_text(call(*command, "--no-filter", "--json")[1], "utf-16")
    code, stdout, _ = call("compare", "a", "b.json")
    assert code == 1 and "FAILED --max-rise collisions=0" in stdout
    assert call("compare", "b.json", "a", "--min", "success_rate=100%")[0] == 0
    for option, threshold, expected in (
        ("--max-drop", "collisions=50%", 1),
        ("--max-drop", "collisions=100%", 0),
        ("--max-rise", "travel_ratio=900%", 1),  # no arrivals in b.json, so no first value
        ("--max-drop", "min_clearance=0", 0),
        ("--max", "interventions=0", 1),
        ("--min", "min_clearance=5", 1),
        ("--min", "clearance=5", 2),
        ("--min", "min_clearance=nan", 2),
    ):
        assert call("compare", "b.json", "a", option, threshold)[0] == expected, threshold
    (tmp_path / "replay.json").write_text('{"ticks": 1}')
    assert [call("compare", "a", filename)[0] for filename in ("replay.json", "ring.yaml")] == [
        2,
        2,
    ]


def test_gui_does_not_change_results(call, monkeypatch):
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb on PATH")
    command = ("eval", "ring.yaml", "--episodes", 1, "--duration", 1, "--json")
    xvfb_command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
    with subprocess.Popen(xvfb_command, stdout=subprocess.PIPE, text=True) as server:
        try:
            monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
            assert call(*command, "--gui")[:2] == call(*command)[:2]
        finally:
            server.terminate()
    assert "could not open" in call(*command, "--gui")[2]
