"""Tests of ClockSynchronizer with a fake wall clock."""

import pytest

from sim_bridge.ros.clock_synchronizer import MAX_TICK_INTERVAL, STARTUP_TIMEOUT, ClockSynchronizer

PERIOD = 0.05


def simulate_timer(synchronizer, step_count, get_senders):
    """Return the timer steps at which the clock ticks.

    The nodes in `get_senders(step)` send a message just before each step.
    """
    tick_steps = []
    for step in range(1, step_count + 1):
        for node_id in get_senders(step):
            synchronizer.record_message(node_id)
        if not synchronizer.is_awaiting_nodes(step * PERIOD) and synchronizer.try_advance(
            step * PERIOD
        ):
            tick_steps.append(step)
    return tick_steps


def test_waiting_for_late_node_startup_does_not_lower_real_time_factor():
    synchronizer = ClockSynchronizer([0, 1], PERIOD, 0.0)
    assert simulate_timer(synchronizer, 22, lambda step: [0, 1] if step >= 20 else [0]) == [
        1,
        2,
        20,
        21,
        22,
    ]
    assert synchronizer.real_time_factor == pytest.approx(1.0)
    assert synchronizer.response_counts == {0: 5, 1: 3}


def test_clock_resumes_after_startup_timeout():
    tick_steps = simulate_timer(ClockSynchronizer([0], PERIOD, 0.0), 300, lambda step: [])
    assert (
        tick_steps[2] * PERIOD == pytest.approx(STARTUP_TIMEOUT, abs=1.5 * PERIOD)
        and tick_steps[-1] == 300
    )


def test_dead_node_stalls_clock_once_for_at_most_max_tick_interval():
    synchronizer = ClockSynchronizer([0], PERIOD, 0.0)
    tick_steps = simulate_timer(synchronizer, 40, lambda step: [0] if step <= 10 else [])
    assert tick_steps[:11] == [*range(1, 12)] and tick_steps[11:] == [*range(tick_steps[11], 41)]
    assert MAX_TICK_INTERVAL / 2 < (tick_steps[11] - 11) * PERIOD <= MAX_TICK_INTERVAL + 1e-9
    assert synchronizer.real_time_factor == pytest.approx(len(tick_steps) / 40)


def test_clock_waits_only_for_required_nodes():
    assert (
        len(simulate_timer(ClockSynchronizer([], PERIOD, 0.0), 20, lambda step: [0] * (step < 5)))
        == 20
    )
