from contextlib import contextmanager

import pytest
from numba import njit

from node_safety_controller.array_types import Triple
from node_safety_controller.cbf.controller import CbfController, propose_command
from node_safety_controller.jit.stages import internal_stage, load_stage
from node_safety_controller.model.kinematics import apply_rate_limits
from node_safety_controller.model.state import NO_CONSTRAINT, Decision, PredictedState, StatusCode


@internal_stage
def propose_goal(controller: CbfController, state: PredictedState, goal: Triple) -> Decision:
    command = apply_rate_limits(state.last_command, goal, state.dt, controller.limits)
    return Decision(command, StatusCode.PASSED, NO_CONSTRAINT)


@pytest.fixture(scope="session")
def bypass_qp():
    """Return a context in which every filter proposes its goal, regardless of obstacles."""

    @contextmanager
    def replace_stage():
        load_stage(propose_command), load_stage(propose_goal)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(propose_command.code_address, "value", propose_goal.code_address.value)
            yield

    return replace_stage


@njit
def _disable_guidance(guidance):
    guidance.enabled, guidance.detour_width = False, 0.0


@pytest.fixture(scope="session")
def disable_guidance():
    """Return a function that disables a filter's guidance, without informing its QP."""
    return lambda safety_filter: _disable_guidance(safety_filter._state.guidance)
