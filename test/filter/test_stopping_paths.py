"""The sampled stopping set, against bases that an independent plant simulates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.common import uncertain_plant
from node_safety_controller import load_config
from node_safety_controller.core.assembly import create_limits
from node_safety_controller.jit.decorators import kernel
from node_safety_controller.model.geometry import Shape
from node_safety_controller.model.kinematics import apply_braking, apply_rate_limits
from node_safety_controller.safety.base_set import predict_base_states
from node_safety_controller.safety.braking_check import NO_VIOLATION, Margins, find_violated_disc
from node_safety_controller.safety.stopping_bounds import bound_stopping_set, is_any_disc_near
from node_safety_controller.safety.stopping_paths import TIME, sample_stopping_set

PERIOD, HOLD_TIME, MARGIN = 0.02, 0.04, 0.05
NO_POSES = np.empty((6, 0))
NO_WORLD = uncertain_plant.Worlds(np.empty((1, 0, 3)), np.empty((1, 0, 4)))


@kernel
def sample_set(pose, controls, t, sent_commands, delay_bounds, command, extent, holonomic, limits):
    frame, states = predict_base_states(pose, controls, t, t, sent_commands, delay_bounds, limits)
    samples = sample_stopping_set(states, command, HOLD_TIME, extent, holonomic, limits)
    return frame, samples, bound_stopping_set(states, command, HOLD_TIME, holonomic, limits)


@pytest.mark.parametrize("preset", ["jackal", "differential", "holonomic", "f1tenth"])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), delay=st.sampled_from([0.1, 0.3]), is_estop=st.booleans())
def test_every_point_that_a_declared_base_touches_is_rejected(preset, seed, delay, is_estop):
    robot = (config := load_config(preset, {"robot.delay": delay})).robot
    rng, limits, body = np.random.default_rng(seed), create_limits(config), Shape.from_robot(robot)
    bases, holonomic = uncertain_plant.sample_bases(robot, 1, rng), robot.kinematics == "holonomic"
    scale = robot.max_speed, robot.max_speed * holonomic, robot.max_steer or robot.max_yaw_rate
    command, sent_commands, tick_count = (0.0, 0.0, 0.0), [], rng.integers(30, 70)

    def send_command(tick):
        arguments = np.array([command]), rng.random(1), body.outline, 0.0, NO_WORLD
        uncertain_plant.advance_bases(bases, tick * PERIOD, PERIOD, *arguments)

    for tick in range(tick_count + 1):
        if tick % 25 == 0:
            goal = tuple((rng.uniform(-1, 1, 3) * scale).tolist())
        command = apply_rate_limits(command, goal, PERIOD, limits)
        if tick < tick_count:
            sent_commands.append((tick * PERIOD, *command))
            send_command(tick)
    state = tuple(bases["pose"][0]), tuple(bases["controls"][0]), tick_count * PERIOD
    frame, samples, bounds = sample_set(
        *state, np.array(sent_commands), (0.0, delay), command, body.extent, holonomic, limits
    )
    for x, y in samples.table[:2].T:
        assert is_any_disc_near(np.array([[x, y, 0.0, 0.0, 0.0]]), bounds, 1e-3)
    assert not is_any_disc_near(np.array([[9.0, 9.0, 0.0, 0.0, 0.0]]), bounds, 1.0)
    assert abs(samples.table[TIME]).max() <= bounds.duration + 1e-9

    outline = body.outline @ (1, 1j) + body.padding * np.exp(1j * np.arange(12))[:, None]
    margins = Margins(MARGIN, MARGIN, MARGIN)
    for tick in range(100):
        if tick > 1:
            command = apply_braking(command, 9.0 if is_estop else PERIOD, limits)
        send_command(tick_count + tick)
        if tick * PERIOD >= delay and tick % 3 == 0:
            x, y, yaw = bases["pose"][0]
            points = complex(x - frame[0], y - frame[1]) + outline.ravel() * np.exp(1j * yaw)
            for point in np.unique(points * np.exp(-1j * frame[2])):
                disc = np.array([[point.real, point.imag, 0.0, 0.0, 0.0]])
                assert find_violated_disc(samples, NO_POSES, body, margins, disc) != NO_VIOLATION
