import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

pytest.importorskip("rosbags")
from recordings import BagBuilder

from node_safety_controller.result import Limiter, Result, Status, TickRecord
from sim_bridge.report import animation as animation_module
from sim_bridge.report.event_log import EventLog

HOSTILE_TOPIC = "/</script><img src=x onerror=alert(1)>\x1b[2J{{7*7}}"
# Clicks the first event's button, then writes the page state to the title as JSON.
PROBE_SCRIPT = """<script>
document.querySelector("li button").click();
const pixels = new Uint32Array(
  worldContext.getImageData(0, 0, worldCanvas.width, worldCanvas.height).data.buffer
);
document.title = JSON.stringify({
  t: +$("time").value, state: $("state").textContent, images: document.images.length,
  red: pixels.includes(0xff1f1fd6), scan: pixels.includes(0xff6b7a0b),
  text: document.body.innerText.includes("onerror=alert(1)"),
}).replaceAll('"', "'");
</script>"""


def probe_page_in_browser(page, directory):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on PATH")
    (probed_page := directory / "probed.html").write_text(page.read_text() + PROBE_SCRIPT)
    command = [browser, "--headless", "--disable-gpu", "--no-first-run", "--disable-sync"]
    command += ["--disable-background-networking", "--disable-component-update"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={directory / 'profile'}"]
    process = subprocess.run(
        [*command, "--dump-dom", probed_page.as_uri()], capture_output=True, timeout=90
    )
    return json.loads(
        re.search(r"<title>(.*?)</title>", process.stdout.decode())[1].replace("'", '"')
    )


def test_replay_report_seeks_to_worst_event_and_escapes_names(call, tmp_path):
    BagBuilder().record_wall_approach(topic=HOSTILE_TOPIC).write(tmp_path / "bag")
    stdout = call("replay", "bag", "--config", "differential", "--out", "out")[1]
    report_html = (tmp_path / "out/report.html").read_text()
    assert "\x1b" not in stdout and "<img" not in report_html and "{{7*7}}" in report_html
    assert not re.search(r"https?:|src=\"|url\(", report_html)
    page_state = probe_page_in_browser(tmp_path / "out/report.html", tmp_path)
    assert page_state["t"] > 3.5 and page_state["state"].startswith("infeasible: nominal (0.50")
    assert (
        page_state["red"] and page_state["scan"] and page_state["text"] and not page_state["images"]
    )


def test_evaluation_report_seeks_to_contact(call, tmp_path):
    pytest.importorskip("pybullet")
    call("eval", "swap", "--episodes", 1, "--duration", 4, "--no-filter", "--out", "out")
    page_state = probe_page_in_browser(tmp_path / "out/report.html", tmp_path)
    assert page_state["t"] > 0.5 and page_state["red"] and page_state["scan"]


def test_long_animation_respects_size_limit_and_retains_worst_frame(make_config, monkeypatch):
    monkeypatch.setattr(animation_module, "MAX_BYTES", 100_000)
    event_log, points = EventLog(1), np.random.default_rng(0).uniform(-9, 9, (180, 2))
    recorder = animation_module.AnimationRecorder(event_log, [make_config()])
    for k in range(3000):
        status, clearance = (Status.BRAKING, 0.06) if k == 1237 else (Status.PASSED, 1.0)
        result = Result(
            (0.25, -0.25, -1.25), status, "", clearance, Limiter("scan", (-123.45, -123.45))
        )
        event_log.record_tick(0, TickRecord(k / 10, (-1.25, -1.25, -1.25), result, 1e-4))
        recorder.record_clearance(k / 10, clearance)
        recorder.record_frame(k / 10, np.full((1, 3), -123.45), {}, lambda: points)
    animation = recorder.get_animation()
    assert 40_000 < len(json.dumps(animation, separators=(",", ":"))) < 101_000
    (worst_frame,) = (frame for frame in animation["frames"] if frame["corrected"])
    assert (worst_frame["t"], worst_frame["clearance"], animation["moments"][0]["t"]) == (
        123.7,
        0.06,
        123.7,
    )
    assert animation["statuses"][worst_frame["ticks"][0][0]] == "braking"
