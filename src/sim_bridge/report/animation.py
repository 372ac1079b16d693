"""Animation frames for a report, decimated to fit in MAX_BYTES for any run duration."""

import base64
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.config.parameters import Config
from node_safety_controller.result import SEVERITY, Status, TickRecord

from .event_log import EventLog, round_for_json

FRAME_PERIOD = 0.1  # s, before decimation
MAX_BYTES = 12_000_000  # approximate JSON size
FRAME_BYTES, BODY_BYTES, TICK_BYTES = 130, 30, 60  # upper bounds, excluding scan points
MAX_POINTS, MAX_SECTORS, MIN_SECTORS = 720, 180, 20  # per frame; per robot; per robot
PEAK_KEYS = ("corrected", "stopped", "tick_ms")

Frame = dict[str, Any]


def get_sector_count(robot_count: int) -> int:
    """Return the number of scan points drawn per robot, which is 0 in a large fleet."""
    sector_count = min(MAX_POINTS // robot_count, MAX_SECTORS)
    return sector_count if sector_count >= MIN_SECTORS else 0


def select_nearest_points(points: Array, center: Sequence[float], sector_count: int) -> Array:
    offsets = points[:, :2] - center[:2]
    sector_indices = (
        np.arctan2(offsets[:, 1], offsets[:, 0]) * (sector_count / math.tau) % sector_count
    ).astype(int)
    distances, min_distances = np.hypot(*offsets.T), np.full(sector_count + 1, np.inf)
    np.minimum.at(min_distances, sector_indices, distances)
    return points[distances == min_distances[sector_indices], :2][:sector_count]


def _encode_points(points: Array, origin: Array) -> str:
    """Encode `points` as base64 pairs of int16, in cm relative to `origin`."""
    offsets = np.round(100.0 * (points - origin))
    return base64.b64encode(offsets[(abs(offsets) < 2**15).all(axis=1)].astype("<i2").data).decode()


def _encode_tick(tick: TickRecord | None) -> list[Any] | None:
    """Return [severity, command, nominal command, limiting point]; the last two may be None."""
    if tick is None:
        return None
    result = tick.result
    parts = (result.command, tick.nominal_command, result.limiter and result.limiter.point)
    return [
        SEVERITY[result.status],
        *(part and [round_for_json(v, 2) for v in part] for part in parts),
    ]


def _estimate_frame_bytes(frame: Frame) -> int:
    body_count = sum(len(frame.get(key, ())) for key in ("poses", "people", "discs"))
    tick_count = len(frame.get("ticks", ()))
    return (
        FRAME_BYTES
        + BODY_BYTES * body_count
        + TICK_BYTES * tick_count
        + len(frame.get("points", ""))
    )


def _merge_frames(first: Frame, second: Frame) -> Frame:
    """Return the more severe frame, updated with the extreme values of both."""
    retained_frame = second if second["severity"] > first["severity"] else first
    clearances = [frame["clearance"] for frame in (first, second) if frame["clearance"] is not None]
    retained_frame.update({key: max(first[key], second[key]) for key in PEAK_KEYS})
    retained_frame["clearance"] = min(clearances, default=None)
    return retained_frame


class AnimationRecorder:
    def __init__(self, event_log: EventLog, configs: Sequence[Config]) -> None:
        self._event_log, self._configs = event_log, configs
        self.margin = min(config.margin for config in configs)
        self._frames: list[Frame] = []
        self._stride, self._total_bytes = 1, 0  # samples per frame; size of all frames
        self._last_sample_index = -1
        self._min_clearance = math.inf  # m, since the last sample

    def record_clearance(self, t: float, clearance: float) -> None:
        self._event_log.record_clearance(t, clearance)
        self._min_clearance = min(self._min_clearance, clearance)

    def is_frame_due(self, t: float) -> bool:
        return self._get_sample_index(t) > self._last_sample_index

    def record_frame(
        self, t: float, poses: Array, scene: Frame, get_points: Callable[[], Array] | None = None
    ) -> None:
        """Record a frame at time `t`.

        If `get_points` is set, also store its observed points (odom frame) and each robot's tick.
        """
        ticks, max_tick_duration = self._event_log.pop_recent_ticks()
        statuses = [tick.result.status for tick in ticks if tick]
        max_severity = max((SEVERITY[status] for status in statuses), default=0)
        frame = scene | {
            "t": round(t, 3),
            "poses": poses.round(2).tolist(),
            "clearance": round_for_json(self._min_clearance),
            "corrected": sum(status.is_intervention for status in statuses),
            "stopped": sum(status.is_stop for status in statuses),
            "tick_ms": round(1e3 * max_tick_duration, 3),
            "severity": (self._min_clearance <= 0.0, max(max_severity, SEVERITY[Status.LIMITED])),
        }
        self._last_sample_index, self._min_clearance = self._get_sample_index(t), math.inf
        if self._add_frame(frame) and get_points:
            self._total_bytes -= _estimate_frame_bytes(frame)
            frame["ticks"] = [_encode_tick(tick) for tick in ticks]
            frame["points"] = _encode_points(get_points(), poses[0, :2].round(2))
            self._total_bytes += _estimate_frame_bytes(frame)
        while self._total_bytes > MAX_BYTES and len(self._frames) > 2:
            frames, self._frames, self._total_bytes = self._frames, [], 0
            self._stride *= 2
            for old_frame in frames:
                self._add_frame(old_frame)

    def get_animation(self) -> dict[str, Any]:
        """Return the data that report.html draws for every type of run."""
        return {
            "bodies": [
                [config.robot.outer_radius, config.robot.footprint] for config in self._configs
            ],
            "margin": self.margin,
            "zones": [
                zone
                for config in self._configs
                for zone in (config.keep_in, *config.keep_out)
                if zone and not config.zone_frame
            ],
            "statuses": [status.value for status in Status],
            "moments": self._event_log.get_worst_events(self.margin),
            "frames": [
                {k: v for k, v in frame.items() if k != "severity"} for frame in self._frames
            ],
        }

    def _get_sample_index(self, t: float) -> int:
        return math.floor(round(t, 3) / FRAME_PERIOD + 0.01)

    def _add_frame(self, frame: Frame) -> bool:
        """Append `frame`, or merge it into its time bucket. Return whether it is retained."""
        retained_frame, bucket_index = frame, self._get_sample_index(frame["t"]) // self._stride
        if (
            self._frames
            and self._get_sample_index(self._frames[-1]["t"]) // self._stride == bucket_index
        ):
            self._total_bytes -= _estimate_frame_bytes(previous_frame := self._frames.pop())
            retained_frame = _merge_frames(previous_frame, frame)
        self._frames.append(retained_frame)
        self._total_bytes += _estimate_frame_bytes(retained_frame)
        return retained_frame is frame
