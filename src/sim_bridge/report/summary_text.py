"""Text formatting of a summary, for the terminal and the HTML report."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

METRIC_FORMATS = {  # key: label, format
    "episodes": ("episodes", "{}"),
    "robots": ("robots", "{}"),
    "duration": ("time", "{:g} s"),
    "scans": ("scans", "{}"),
    "ticks": ("ticks", "{}"),
    "collisions": ("collisions", "{}"),
    "people_touched": ("collisions with people", "{}"),
    "people_driven_into": ("people hit by a robot", "{}"),
    "people_from_nowhere": ("people spawned at a robot", "{}"),
    "collision_rate": ("episodes with a collision", "{:.1%}"),
    "min_clearance": ("minimum clearance", "{:.3f} m"),
    "success_rate": ("success", "{:.1%}"),
    "arrival_rate": ("arrived", "{:.1%}"),
    "travel_ratio": ("time / straight line", "{:.2f}"),
    "travel_time": ("travel time", "{:.1f} s"),
    "barn_score": ("BARN score", "{:.3f}"),
    "slot_error": ("slot error, open space", "{:.3f} m"),
    "slot_error_all": ("slot error, overall", "{:.3f} m"),
    "return_error": ("error at target reacquisition", "{:.3f} m"),
    "straight_on_error": ("constant-velocity error", "{:.3f} m"),
    "interventions": ("interventions", "{} ticks"),
    "fault_ticks": ("input fault stops", "{} ticks"),
    "agreement": ("agreement with recording", "{:.1%}"),
    "real_time_factor": ("real-time factor", "{:.3f}"),
    "command_rate": ("minimum filter rate", "{:.1f} Hz"),
}
HEADLINE_METRICS = ("collisions", "success_rate", "min_clearance", "interventions", "fault_ticks")
EVENT_LABELS = {  # by kind
    "contact": "contact",
    "overlap": "overlap with an obstacle",
    "inside_margin": "inside the margin",
    "infeasible": "no command satisfied every CBF constraint",
    "braking": "braked",
    "stuck": "stuck",
    "bad_input": "stopped",
    "stale_input": "stopped",
    "estop": "stopped",
    "steered": "steered",
    "closest": "closest approach",
}
OPEN_LOOP_NOTE = (
    "Open loop: the recorded robot did not execute these commands, so each tick is evaluated "
    "from the recorded state."
)


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a name from a bag cannot control the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def format_parameters(parameters: Any) -> str:
    pairs = parameters.items() if isinstance(parameters, dict) else ()
    return " ".join(f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in pairs)


def format_metrics(
    summary: dict[str, Any], keys: Iterable[str] = METRIC_FORMATS
) -> list[tuple[str, str, str]]:
    """Return (label, value, 95% interval or "") for each of `keys` that is in `summary`."""
    metrics = []
    for key in (key for key in keys if key in summary):
        (label, template), interval = METRIC_FORMATS[key], summary.get("intervals", {}).get(key)
        value = "n/a" if summary[key] is None else template.format(summary[key])
        metrics.append(
            (label, value, "({} to {})".format(*map(template.format, interval)) if interval else "")
        )
    return metrics


def create_table(rows: Sequence[dict[str, Any]], keys: Iterable[str]) -> list[list[str]]:
    """Return a header row and one row of cells per variant or episode in `rows`."""
    keys = [key for key in keys if any(key in row for row in rows)]
    lines = [["", *(METRIC_FORMATS[key][0] for key in keys)]] if rows else []
    for row in rows:
        name = f"seed {row['seed']} " if "seed" in row else ""
        cells = format_metrics(dict.fromkeys(keys) | row, keys)
        lines.append([name + format_parameters(row.get("parameters"))])
        lines[-1] += [f"{value} {interval}".strip() for _, value, interval in cells]
    return lines


def format_title(summary: dict[str, Any]) -> str:
    if "bag" in summary:
        return f"replay of {summary['bag']}"
    return str(summary["scenario"]) + (
        "" if summary.get("filter", True) else ", without the filter"
    )


def list_notes(summary: dict[str, Any]) -> list[str]:
    """Return the lines that accompany the metrics: replay inputs, faults and warnings."""
    lines = []
    if "bag" in summary:
        topics = ", ".join(f"{role}={topic}" for role, topic in summary["topics"].items())
        lines += [OPEN_LOOP_NOTE, f"nominal command: {summary['wish']}", f"topics: {topics}"]
        lines += [f"mount of {name}: {mount}" for name, mount in summary["mounts"].items()]
    if summary.get("intervals") or "variants" in summary:
        lines.append("In parentheses: 95% confidence intervals.")
    lines += [
        f"stopped for {tick_count} ticks: {reason}"
        for reason, tick_count in summary.get("faults", {}).items()
    ]
    return lines + [f"note: {note}" for note in summary.get("notes", ())]


def describe_event(event: dict[str, Any], is_fleet: bool) -> str:
    text = EVENT_LABELS[event["kind"]]
    if is_fleet and "robot" in event:
        text = f"robot {event['robot']}: {text}"
    if cause := event.get("cause"):
        text += f" ({cause})"
    if event.get("lasted"):
        text += f", in an interval of {event['lasted']:g} s"
    if event.get("clearance") is not None:
        text += f"; clearance {event['clearance']:.2f} m"
    if event.get("wish"):
        text += f"; nominal {event['wish']}, command {event['command']}"
    return text


def describe_summary(summary: dict[str, Any]) -> str:
    lines = format_columns(format_metrics(summary))
    if variants := summary.get("variants"):
        lines += ["", *format_columns(create_table(variants, HEADLINE_METRICS)), ""]
    lines += list_notes(summary)
    if events := summary.get("worst_moments"):
        lines += [
            "worst events:",
            *(f"  {event['t']:.2f} s: {describe_event(event, False)}" for event in events[:5]),
        ]
    return "\n".join(
        map(
            escape_control_characters,
            [format_title(summary), *(f"  {line}".rstrip() for line in lines)],
        )
    )
