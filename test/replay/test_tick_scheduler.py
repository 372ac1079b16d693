"""Tests of the tick schedule that the filter node and replay share."""

import pytest
from recordings import BagBuilder

from node_safety_controller.adapters.message_latency import LatencyEstimator
from node_safety_controller.adapters.tick_scheduler import TickScheduler


def create_command(speed):
    message = BagBuilder().create_message("geometry_msgs/Twist")
    message.linear.x = speed
    return message


@pytest.fixture
def scheduler_and_ticks(make_config):
    """Return a 50 Hz scheduler, and the list of its ticks as (t, nominal speed or None)."""

    def run_tick(t):
        twist = scheduler.nominal_command.twist
        ticks.append((t, twist and twist[0]))

    scheduler, ticks = TickScheduler(make_config(rate=50, command_timeout=0.4), run_tick), []
    return scheduler, ticks


def test_each_command_is_answered_exactly_once(scheduler_and_ticks):
    scheduler, ticks = scheduler_and_ticks
    scheduler.handle_command(1.0, create_command(0.1))
    assert ticks == []
    scheduler.handle_command(1.0, create_command(0.2))
    scheduler.run_pending_tick(1.0)
    scheduler.run_pending_tick(1.0)
    assert ticks == [(1.0, 0.1), (1.0, 0.2)]


def test_timer_skips_one_period_then_repeats_command_until_timeout(scheduler_and_ticks):
    scheduler, ticks = scheduler_and_ticks
    scheduler.handle_timer(0.98)
    scheduler.handle_command(1.0, create_command(0.1))
    scheduler.run_pending_tick(1.0)
    for t in (1.0, 1.02, 1.04, 1.38, 1.42):
        scheduler.handle_timer(t)
    assert ticks == [(0.98, None), (1.0, 0.1), (1.04, 0.1), (1.38, 0.1), (1.42, None)]


def test_command_expires_when_clock_jumps_back(scheduler_and_ticks):
    scheduler, ticks = scheduler_and_ticks
    scheduler.handle_command(1.0, create_command(0.1))
    scheduler.run_pending_tick(1.0)
    scheduler.handle_timer(0.99)
    assert ticks == [(1.0, 0.1), (0.99, None)]


def test_command_expires_when_clock_jumps_back_by_less_than_its_age(scheduler_and_ticks):
    scheduler, ticks = scheduler_and_ticks
    scheduler.handle_command(1.0, create_command(0.1))
    for t in (1.35, 1.05):
        scheduler.handle_timer(t)
    assert ticks == [(1.35, 0.1), (1.05, None)]


def test_command_timeout_runs_from_send_time(scheduler_and_ticks):
    scheduler, ticks = scheduler_and_ticks
    scheduler.handle_command(1.0, create_command(0.1), age=0.3)
    scheduler.run_pending_tick(1.0)
    scheduler.handle_timer(1.12)
    scheduler.handle_command(2.0, create_command(0.1), age=3.0)
    scheduler.run_pending_tick(2.0)
    assert ticks == [(1.0, 0.1), (1.12, None), (2.0, None)]


@pytest.mark.parametrize("clock_offset", [-5.0, 0.0, 5.0])
def test_latency_excludes_clock_offset_but_not_repeated_pauses(clock_offset):
    estimator = LatencyEstimator()
    for t in (100 + 0.1 * index for index in range(10)):
        age = estimator.estimate_age(t - clock_offset, t)
    assert age == pytest.approx(0.0, abs=1e-9)
    for t in (105, 110, 115, 120):
        assert estimator.estimate_age(t - 3 - clock_offset, t) == pytest.approx(3.0)
