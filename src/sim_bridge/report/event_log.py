"""Status counts and the most severe events of the filters, in bounded memory."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from node_safety_controller.result import SEVERITY, Status, TickRecord

MAX_EVENT_GAP = 0.5  # s; interventions, or faults, at most this far apart form one event
MAX_EVENTS_PER_KIND, MAX_EVENTS = 4, 12
MAX_REASONS = 100
EVENT_KINDS = (  # most severe first
    *("contact", "overlap", "inside_margin", "infeasible", "braking", "stuck"),
    *("bad_input", "stale_input", "estop", "steered", "closest"),
)


def round_for_json(value: float, digits: int = 3) -> float | None:
    """Round `value` to `digits` decimals. Return None if it is not finite, as JSON requires."""
    return round(float(value), digits) + 0.0 if math.isfinite(value) else None


@dataclass
class EventInterval:
    start: float
    end: float
    worst_tick: TickRecord

    def to_event(self, robot_index: int) -> dict[str, Any]:
        t, nominal_command, result, _ = self.worst_tick
        return {
            "kind": result.status.value,
            "t": round(t, 2),
            "lasted": round(self.end - self.start, 2),
            "robot": robot_index,
            "cause": result.reason or (result.limiter.name if result.limiter else ""),
            "clearance": round_for_json(result.clearance),
            "wish": nominal_command and [round_for_json(value, 2) for value in nominal_command],
            "command": [round_for_json(value, 2) for value in result.command],
        }


def _compute_tick_severity(tick: TickRecord) -> tuple[int, float]:
    status = tick.result.status
    return -EVENT_KINDS.index(status.value), 0.0 if status.is_stop else -tick.result.clearance


def _get_event_sort_key(event: dict[str, Any]) -> tuple[float, ...]:
    clearance = math.inf if event.get("clearance") is None else event["clearance"]
    return EVENT_KINDS.index(event["kind"]), clearance, -event.get("lasted", 0.0), event["t"]


class EventLog:
    def __init__(self, robot_count: int) -> None:
        self.statuses: Counter[Status] = Counter()
        self.faults: Counter[str] = Counter()  # ticks, by reason
        self.limiters: Counter[str] = Counter()  # interventions, by source or barrier
        self._latest_ticks: list[TickRecord | None] = [None] * robot_count
        # Per robot, since the last call to `pop_recent_ticks`.
        self._most_severe_ticks: list[TickRecord | None] = [None] * robot_count
        self._max_tick_duration = 0.0
        # Keyed by (robot index, whether the status is a stop).
        self._open_intervals: dict[tuple[int, bool], EventInterval] = {}
        self._events: dict[str, list[dict[str, Any]]] = {kind: [] for kind in EVENT_KINDS}
        self._closest_approach = (math.inf, 0.0)  # (clearance, time)

    @property
    def interventions(self) -> int:
        return sum(count for status, count in self.statuses.items() if status.is_intervention)

    @property
    def fault_ticks(self) -> int:
        return sum(count for status, count in self.statuses.items() if status.is_fault)

    def record_tick(self, robot_index: int, tick: TickRecord) -> None:
        result, status = tick.result, tick.result.status
        self.statuses[status] += 1
        self._latest_ticks[robot_index] = tick
        self._most_severe_ticks[robot_index] = tick.select_more_severe(
            self._most_severe_ticks[robot_index]
        )
        self._max_tick_duration = max(self._max_tick_duration, tick.duration)
        if SEVERITY[status] < SEVERITY[Status.STEERED]:
            return
        if status.is_fault:
            if result.reason in self.faults or len(self.faults) < MAX_REASONS:
                self.faults[result.reason] += 1
        elif result.limiter:
            self.limiters[result.limiter.name] += 1
        interval = self._open_intervals.get(key := (robot_index, status.is_stop))
        if interval is None or tick.t - interval.end > MAX_EVENT_GAP:
            if interval:
                self._store_event(interval.to_event(robot_index))
            self._open_intervals[key] = EventInterval(tick.t, tick.t, tick)
        else:
            interval.end = tick.t
            interval.worst_tick = max(interval.worst_tick, tick, key=_compute_tick_severity)

    def record_contact(self, t: float, robot_index: int) -> None:
        self._store_event({"kind": "contact", "t": round(t, 2), "robot": robot_index})

    def record_clearance(self, t: float, clearance: float) -> None:
        if clearance < self._closest_approach[0]:
            self._closest_approach = (clearance, t)

    @property
    def min_clearance(self) -> float | None:
        return round_for_json(self._closest_approach[0], 4)

    def pop_recent_ticks(self) -> tuple[list[TickRecord | None], float]:
        """Return each robot's most severe tick since the last call, and the longest tick in s."""
        ticks = [
            most_severe or latest
            for most_severe, latest in zip(self._most_severe_ticks, self._latest_ticks, strict=True)
        ]
        max_duration = self._max_tick_duration
        self._max_tick_duration = 0.0
        self._most_severe_ticks = [None] * len(ticks)
        return ticks, max_duration

    def get_worst_events(self, margin: float) -> list[dict[str, Any]]:
        """Return the most severe events first, at most MAX_EVENTS_PER_KIND of each kind."""
        candidates = [
            interval.to_event(robot_index)
            for (robot_index, _), interval in self._open_intervals.items()
        ]
        candidates += [event for stored_events in self._events.values() for event in stored_events]
        if (clearance := self.min_clearance) is not None and not self._events["contact"]:
            kind = (
                "closest"
                if clearance >= margin
                else "inside_margin"
                if clearance > 0
                else "overlap"
            )
            candidates.append(
                {"kind": kind, "t": round(self._closest_approach[1], 2), "clearance": clearance}
            )
        selected_events, kind_counts = [], Counter[str]()
        for event in sorted(candidates, key=_get_event_sort_key):
            kind_counts[event["kind"]] += 1
            if kind_counts[event["kind"]] <= MAX_EVENTS_PER_KIND:
                selected_events.append(event)
        return selected_events[:MAX_EVENTS]

    def _store_event(self, event: dict[str, Any]) -> None:
        stored_events = self._events[event["kind"]]
        stored_events[:] = sorted([*stored_events, event], key=_get_event_sort_key)[
            :MAX_EVENTS_PER_KIND
        ]
