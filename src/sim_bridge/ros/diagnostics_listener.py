"""Subscriber to the filters' diagnostics, which supplies the simulator's report."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray

from node_safety_controller.result import Limiter, Result, Status, TickRecord
from node_safety_controller.ros.node_runner import QUEUED_QOS

from ..engine.metrics import STARTUP_DURATION
from ..engine.simulation import Simulation
from .executor import DeferredCallbackGroup


def _parse_floats(text: str) -> Any:
    return None if text == "none" else tuple(map(float, text.split()))


class DiagnosticsListener:
    def __init__(
        self,
        node: Any,
        sim: Simulation,
        robots: Sequence[str],
        callback_group: DeferredCallbackGroup,
    ) -> None:
        self._sim, sim.metrics.detailed = sim, True
        self._robot_indices = {f"/{robot}/safety_filter": i for i, robot in enumerate(robots)}
        self._intervention_counts = [0] * len(robots)  # as reported by each filter
        self._fault_counts, self._startup_fault_counts = [0] * len(robots), [0] * len(robots)
        node.add_subscription(
            DiagnosticArray,
            "/diagnostics",
            self._on_diagnostics,
            QUEUED_QOS,
            callback_group=callback_group,
        )

    def get_counts(self) -> dict[str, int]:
        fault_count = sum(self._fault_counts) - sum(self._startup_fault_counts)
        return {"interventions": sum(self._intervention_counts), "fault_ticks": fault_count}

    def _on_diagnostics(self, message: Any) -> None:
        for diagnostic in message.status:
            if (robot_index := self._robot_indices.get(diagnostic.name)) is not None:
                with suppress(KeyError, ValueError):  # a filter at startup, or another node
                    self._record_status(
                        robot_index,
                        diagnostic.message,
                        {entry.key: entry.value for entry in diagnostic.values},
                    )

    def _record_status(self, robot_index: int, status_message: str, values: dict[str, str]) -> None:
        status, limiter_name, t = Status(values["status"]), values["limiter"], self._sim.time
        self._intervention_counts[robot_index] = int(values["interventions"])
        self._fault_counts[robot_index] = int(values["fault_ticks"])
        if t <= STARTUP_DURATION:
            self._startup_fault_counts[robot_index] = self._fault_counts[robot_index]
        result = Result(
            _parse_floats(values["command"]),
            status,
            status_message if status.is_stop else "",
            float(values["clearance"]),
            None
            if limiter_name == "none"
            else Limiter(limiter_name, _parse_floats(values["limiting_point"])),
        )
        tick_duration = 1e-3 * float(values["tick_time_ms"])
        self._sim.metrics.add_decision(
            robot_index, TickRecord(t, _parse_floats(values["wish"]), result, tick_duration)
        )
