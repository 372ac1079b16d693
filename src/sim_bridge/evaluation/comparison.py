"""Comparison of two result summaries, with regression thresholds on the second."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from node_safety_controller.config.validation import UnknownKeyError
from node_safety_controller.errors import InputError

from ..report.output_files import AGGREGATORS, SUMMARY_FILE, Row
from ..report.summary_text import escape_control_characters, format_columns, format_parameters
from . import confidence_intervals

MAX_SUMMARY_BYTES = 200_000_000
TRIAL_IDENTITY_KEYS = ("bag", "scenario", "seed", "episodes", "robots")
OVERALL_GROUP = ""


class Threshold(NamedTuple):
    kind: str  # max, min, max-rise or max-drop
    key: str
    # A number; for max-rise and max-drop, optionally a percentage of the first value.
    limit_text: str

    def describe_violation(self, before: float | None, after: float | None) -> str:
        is_relative, is_percentage = self.kind not in ("max", "min"), self.limit_text.endswith("%")
        option = f"--{self.kind} {self.key}={self.limit_text}"
        try:
            limit = float(self.limit_text.removesuffix("%"))
        except ValueError:
            limit = math.nan
        if not math.isfinite(limit):
            raise InputError(f"{option}: the limit must be a finite number, such as 0.05 or 10%")
        # A threshold on a missing value counts as violated.
        if after is None or (is_relative and before is None):
            return f"{option}: {self.key} has no value to compare"
        if is_percentage:
            limit *= 0.01 * (abs(before or 0.0) if is_relative else 1.0)
        sign = -1 if self.kind in ("min", "max-drop") else 1
        bound = (before or 0.0) + sign * limit if is_relative else limit
        if sign * (after - bound) <= 1e-9:
            return ""
        return f"{option}: is {after:g}, {'above' if sign > 0 else 'below'} {bound:g}"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _get_rows(summary: Row, key: str) -> list[Row]:
    rows = summary.get(key)
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def read_summary(path: Path) -> Row:
    """Read a summary.json file, or the one in directory `path`. Raise InputError if invalid."""
    path = path / SUMMARY_FILE if path.is_dir() else path
    hint = "pass the output of `--out` or `--json`"
    if path.stat().st_size > MAX_SUMMARY_BYTES:
        raise InputError(f"{path}: file size exceeds the limit of {MAX_SUMMARY_BYTES:,} bytes")
    try:
        summary = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: invalid JSON ({error}); {hint}") from None
    if not isinstance(summary, dict) or not summary.keys() & {"ticks", "collisions"}:
        raise InputError(f"{path}: not a replay, evaluation or run summary; {hint}")
    return summary


def _extract_metrics(summary: Row) -> dict[str, float | None]:
    metrics = {k: v for k, v in summary.items() if k != "seed" and (v is None or _is_number(v))}
    if isinstance(statuses := summary.get("statuses"), dict):
        metrics |= {f"statuses.{k}": v for k, v in statuses.items() if _is_number(v)}
    return metrics


def _group_by_variant(summary: Row) -> dict[str, tuple[Row, dict[str, Row]]]:
    """Return (metrics, episodes by name) for OVERALL_GROUP and for each variant."""
    groups = {OVERALL_GROUP: (_extract_metrics(summary), dict[str, Row]())}
    for variant in _get_rows(summary, "variants"):
        groups[format_parameters(variant.get("parameters"))] = (_extract_metrics(variant), {})
    for row in _get_rows(summary, "per_episode"):
        variant_name = format_parameters(row.get("parameters"))
        for group_name in {OVERALL_GROUP, variant_name} & groups.keys():
            groups[group_name][1][f"{variant_name} {row.get('seed')}"] = row
    return groups


def _compute_paired_interval(
    key: str, before: dict[str, Row], after: dict[str, Row]
) -> list[float] | None:
    """Return the 95% confidence interval of the mean change in `key`, pairing episodes by seed."""
    if key in AGGREGATORS or before.keys() != after.keys():
        return None
    pairs = [(before[name].get(key), after[name].get(key)) for name in before]
    differences = [b - a for a, b in pairs if a is not None and _is_number(a) and _is_number(b)]
    return (
        confidence_intervals.compute_mean_interval(differences)
        if len(differences) == len(pairs)
        else None
    )


def compare_summaries(first: Row, second: Row, thresholds: Sequence[Threshold]) -> Row:
    """Compare the metrics of `second` with `first` and check `thresholds`.

    Raise InputError for an invalid threshold, or if only one summary is from a replay.
    """
    if ("ticks" in first) != ("ticks" in second):
        raise InputError(
            "cannot compare a replay with a simulation; pass two summaries of the same type"
        )
    first_groups, second_groups = _group_by_variant(first), _group_by_variant(second)
    metric_names = [
        *dict.fromkeys([*first_groups[OVERALL_GROUP][0], *second_groups[OVERALL_GROUP][0]])
    ]
    for threshold in thresholds:
        if threshold.key not in metric_names:
            raise InputError(
                f"--{threshold.kind} {threshold.key}: "
                f"{UnknownKeyError(threshold.key, metric_names)}"
            )
    if "collisions" in metric_names and all(
        threshold.key != "collisions" for threshold in thresholds
    ):
        thresholds = [*thresholds, Threshold("max-rise", "collisions", "0")]
    parts, violations = [], []
    for name, (after, second_episodes) in second_groups.items():
        before, first_episodes = first_groups.get(name, ({}, {}))
        table = {}
        for key in dict.fromkeys([*before, *after]):
            first_value, second_value = before.get(key), after.get(key)
            table[key] = {
                "first": first_value,
                "second": second_value,
                "change": None
                if first_value is None or second_value is None
                else round(second_value - first_value, 6),
                "interval": _compute_paired_interval(key, first_episodes, second_episodes),
            }
        parts.append({"variant": name, "figures": table})
        for threshold in thresholds:
            comparable = name in first_groups or threshold.kind in ("max", "min")
            if comparable and (
                violation := threshold.describe_violation(
                    before.get(threshold.key), after.get(threshold.key)
                )
            ):
                violations.append(f"{name}: {violation}" if name else violation)
    notes = [
        f"the summaries differ in {key}: {first.get(key)} and {second.get(key)}"
        for key in TRIAL_IDENTITY_KEYS
        if first.get(key) != second.get(key)
    ]
    notes += [
        f"only one summary has the variant {name}"
        for name in sorted(first_groups.keys() ^ second_groups.keys())
    ]
    return {"passed": not violations, "breaches": violations, "notes": notes, "parts": parts}


def _format_lines(comparison: Row, names: Sequence[str]) -> Iterator[str]:
    for part in comparison["parts"]:
        rows = [[part["variant"], *names, "change", "95% interval"]]
        for key, metric in part["figures"].items():
            cells = ["n/a" if metric[k] is None else f"{metric[k]:g}" for k in ("first", "second")]
            change = f"{metric['change']:+g}" if metric["change"] else ""
            interval = (
                "{:+g} to {:+g}".format(*metric["interval"])
                if change and metric["interval"]
                else ""
            )
            rows.append([key, *cells, change, interval])
        yield from (*format_columns([row[: 4 + any(r[4] for r in rows[1:])] for row in rows]), "")
    yield from (f"note: {note}" for note in comparison["notes"])
    yield from (f"FAILED {violation}" for violation in comparison["breaches"])
    yield "passed" if comparison["passed"] else "failed"


def describe_comparison(comparison: Row, names: Sequence[str]) -> str:
    return "\n".join(map(escape_control_characters, _format_lines(comparison, names)))
