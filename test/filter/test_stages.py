"""Separately compiled stages."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import njit

import node_safety_controller
from node_safety_controller import Status
from node_safety_controller.jit.stages import internal_stage, load_stage
from node_safety_controller.model.state import StatusCode

STAGE_MODULES = {
    "perception": "perception.scan",
    "safety": "safety.verifier",
    "cbf": "cbf.controller",
    "guidance": "guidance.behavior_selector",
    "tick": "core.tick",
}
PRINT_DIGESTS = f"""
import node_safety_controller.core.tick
from node_safety_controller.jit.source_digest import compute_source_digest
for name in {list(STAGE_MODULES.values())}:
    print(compute_source_digest("node_safety_controller." + name).hex())
"""


@internal_stage
def compute_reciprocal(x: float) -> float:
    if x == 0.0:
        raise ZeroDivisionError
    return 1.0 / x


def test_call_to_stage_raises_until_loaded_and_propagates_exceptions():
    call_stage = njit(lambda x: compute_reciprocal(x))
    with pytest.raises(RuntimeError, match="compute_reciprocal is not loaded"):
        call_stage(4)
    load_stage(compute_reciprocal)
    assert call_stage(4) == 0.25
    with pytest.raises(ZeroDivisionError):
        call_stage(0)


def test_status_codes_are_in_order_of_statuses():
    assert [(code.name, code.value) for code in StatusCode] == [
        (status.name, index) for index, status in enumerate(Status)
    ]


def test_edit_invalidates_only_stages_that_import_edited_module(tmp_path):
    package = tmp_path / "node_safety_controller"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(node_safety_controller.__file__).parent, package, ignore=ignored)

    def compute_digests():
        command = [sys.executable, "-c", PRINT_DIGESTS]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    digests = compute_digests()
    for module, expected_stages in (
        ("guidance/collision_risk.py", {"guidance", "tick"}),
        ("model/state.py", set(STAGE_MODULES)),
    ):
        with (package / module).open("a") as stream:
            stream.write("# edited\n")
        previous_digests, digests = digests, compute_digests()
        changes = zip(STAGE_MODULES, previous_digests, digests, strict=True)
        assert {stage for stage, old, new in changes if old != new} == expected_stages


def test_robot_with_one_lidar_loads_no_other_feature():
    code = """
from node_safety_controller import SafetyFilter, load_config
from node_safety_controller.core import warmup
SafetyFilter(load_config("turtlebot3"))
print(*sorted(warmup._started_features))
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output == "obstacles scan tick\n"
