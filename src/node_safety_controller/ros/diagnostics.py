"""Reporting of the filter's state: log lines, diagnostics and markers."""

import math
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from visualization_msgs.msg import MarkerArray

from ..adapters.message_router import MessageRouter
from ..array_types import ZERO
from ..filter import SafetyFilter
from ..result import Result, Status, TickRecord
from .markers import MARKER_BUILDER
from .publishers import DiagnosticsPublisher

IDLE_REPORT_PERIOD = 0.5  # s between diagnostics while there is no intervention
STARTUP_GRACE_PERIOD = 10.0  # s after startup during which stale inputs are not logged
INACTIVE_TICK = TickRecord(
    math.nan, None, Result(ZERO, Status.NO_WISH, "the node is not active"), 0.0
)


def _format_numbers(values: Any) -> str:
    return " ".join(f"{value:.3f}" for value in values) if values else "none"


class DiagnosticsReporter:
    """A reporter of the most severe tick since the last report, so no intervention is omitted."""

    def __init__(
        self,
        node: Any,
        safety_filter: SafetyFilter,
        router: MessageRouter,
        diagnostics: DiagnosticsPublisher,
    ) -> None:
        self._node, self._safety_filter, self._router = node, safety_filter, router
        self._diagnostics = diagnostics
        self._marker_publisher = node.add_publisher(MarkerArray, "safety/markers")
        self._latest_tick = INACTIVE_TICK
        self._most_severe_tick: TickRecord | None = None
        self._max_tick_duration = self._next_report_time = 0.0
        self._missed_tick_count = self._intervention_count = self._fault_count = 0
        self._grace_deadline = time.monotonic() + STARTUP_GRACE_PERIOD
        self._reported_stop_reason = self._logged_stop_reason = ""
        self._topic_errors: list[str] = []
        self._logged_warnings: list[str] = []

    def set_topic_errors(self, errors: list[str]) -> None:
        """Log the new `errors`, and include all of them in each report."""
        for error in errors:
            if error not in self._topic_errors:
                self._node.get_logger().error(error)
        self._topic_errors = errors

    def record_tick(self, tick: TickRecord) -> None:
        # The braking check allows for two periods between commands. At t = 0, /clock has not begun.
        elapsed_periods = (tick.t - self._latest_tick.t) * self._safety_filter.config.rate
        if elapsed_periods > 2.5 and self._latest_tick.t:
            self._missed_tick_count += round(elapsed_periods) - 2
        status = tick.result.status
        self._intervention_count += status.is_intervention
        self._fault_count += status.is_fault
        self._latest_tick = tick
        self._max_tick_duration = max(self._max_tick_duration, tick.duration)
        self._most_severe_tick = tick.select_more_severe(self._most_severe_tick)

    def set_inactive(self) -> None:
        self._latest_tick, self._most_severe_tick = INACTIVE_TICK, None

    def publish_report(self) -> None:
        tick, self._most_severe_tick = self._most_severe_tick or self._latest_tick, None
        status, wall_time = tick.result.status, time.monotonic()
        stopped = status.is_stop
        stop_reason = tick.result.reason if stopped else ""
        if (
            status.is_intervention
            or stop_reason != self._reported_stop_reason
            or wall_time >= self._next_report_time
        ):
            self._reported_stop_reason = stop_reason
            self._next_report_time = wall_time + IDLE_REPORT_PERIOD
            self._publish_diagnostics(tick, stopped)
        if status is not Status.STALE_INPUT:
            self._grace_deadline = 0.0
        if stop_reason != self._logged_stop_reason and wall_time >= self._grace_deadline:
            self._logged_stop_reason = stop_reason
            if stopped:
                self._node.get_logger().warning(f"stopped: {stop_reason}")
            else:
                self._node.get_logger().info("no longer stopped")
        if (
            self._router.latest_odometry is not None
            and self._marker_publisher.get_subscription_count()
        ):
            markers = MARKER_BUILDER.create_tick_markers(
                self._safety_filter.config, self._router.latest_odometry, tick
            )
            self._marker_publisher.publish(MarkerArray(markers=markers))

    def _publish_diagnostics(self, tick: TickRecord, stopped: bool) -> None:
        result, t, skews = tick.result, self._node.get_time(), self._router.clock_skews
        limiter = result.limiter
        values = {
            "status": result.status.value,
            "wish": _format_numbers(tick.nominal_command),
            "command": _format_numbers(result.command),
            "limiter": limiter.name if limiter else "none",
            "limiting_point": _format_numbers(limiter and limiter.point),
            "clearance": f"{result.clearance:.3f}",
            **{
                f"age.{name}": f"{age:.3f}"
                for name, age in self._safety_filter.get_input_ages(t).items()
            },
            **{f"skew.{name}": f"{skew:.3f}" for name, skew in skews.items()},
            "tick_time_ms": f"{1e3 * self._max_tick_duration:.3f}",
            "missed_ticks": str(self._missed_tick_count),
            "interventions": str(self._intervention_count),
            "fault_ticks": str(self._fault_count),
            "shadow": str(self._safety_filter.config.shadow).lower(),
        }
        self._max_tick_duration = 0.0
        notes = [result.reason or result.status.value + (f" for {limiter.name}" if limiter else "")]
        for name, skew in skews.items():
            notes.append(f"{name}: stamped {skew:.1f} s in the future; check the clocks")
        if skews and t:
            self._node.get_logger().warning(notes[-1], throttle_duration_sec=30.0)
        warnings = list(self._router.frame_warnings.values())
        if not self._grace_deadline:  # at startup, odometry may arrive before TF
            for warning in warnings:
                if warning not in self._logged_warnings:
                    self._node.get_logger().warning(warning)
            self._logged_warnings = warnings
        notes += [*warnings, *self._topic_errors]
        level = DiagnosticStatus.OK
        if stopped or self._topic_errors:
            level = DiagnosticStatus.ERROR
        elif (
            skews or warnings or result.status in (Status.INFEASIBLE, Status.BRAKING, Status.STUCK)
        ):
            level = DiagnosticStatus.WARN
        self._diagnostics.publish(t, level, "; ".join(notes), values)
