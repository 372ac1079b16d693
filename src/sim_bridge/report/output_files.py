"""Output files of a run: summary.json and report.html."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from node_safety_controller.errors import InputError

from .summary_text import (
    HEADLINE_METRICS,
    METRIC_FORMATS,
    create_table,
    describe_event,
    format_metrics,
    format_parameters,
    format_title,
    list_notes,
)

Row = dict[str, Any]  # the metrics of an episode or a summary, by key

SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
BAG_DIRECTORY = "bag"
MCAP_FILE = "replay.mcap"
AGGREGATORS: dict[str, Any] = {  # over episodes; all other metrics are averaged
    "min_clearance": min,
    **dict.fromkeys(("collisions", "interventions", "fault_ticks"), sum),
    **dict.fromkeys(("people_touched", "people_driven_into", "people_from_nowhere"), sum),
}
TABLE_COLUMNS = [
    key
    for key in dict.fromkeys((*HEADLINE_METRICS, *METRIC_FORMATS))
    if key not in ("episodes", "robots")
]
MAX_TABLE_ROWS = 1000  # in the report's episode table, most severe first


def get_filter_filename(config_index: int) -> str:
    """Return the name of the parameter file of one filter config, for replaying the run's bag."""
    return f"robot_{config_index}.params.yaml"


def create_run_directory(name: str) -> Path:
    """Create a uniquely named output directory under runs/."""
    return prepare_output_directory(
        Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    )


def prepare_output_directory(
    output_directory: Path,
    overwrite: bool = False,
    names: Sequence[str] = (SUMMARY_FILE, REPORT_FILE, BAG_DIRECTORY),
) -> Path:
    """Create `output_directory` and check that it is writable, before the run starts.

    Raise InputError if any of `names` exists in it, unless `overwrite` is true.
    """
    for path in (output_directory / name for name in names):
        if os.path.lexists(path) and not overwrite:
            raise InputError(
                f"{path}: already exists; choose another output directory, or pass --overwrite to "
                "nsc"
            )
    output_directory.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=output_directory).close()
    return output_directory


@contextmanager
def stage_output(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory for a run's output.

    Its files replace those in `output_directory` only if the run wrote a summary.
    """
    with tempfile.TemporaryDirectory(prefix=".running-", dir=output_directory) as name:
        yield (staging_directory := Path(name))
        if (staging_directory / SUMMARY_FILE).exists():
            if (staging_directory / BAG_DIRECTORY).exists() and (
                output_directory / BAG_DIRECTORY
            ).is_dir():
                shutil.rmtree(output_directory / BAG_DIRECTORY)
            for path in staging_directory.iterdir():
                path.replace(output_directory / path.name)


def compute_severity(row: dict[str, Any]) -> tuple[float, ...]:
    """Return the sort key of an episode's `row`; a larger key is more severe."""
    return row["collisions"], -row["success_rate"], -(row["min_clearance"] or 0.0)


def write_results(
    output_directory: Path, summary: dict[str, Any], animation: dict[str, Any]
) -> None:
    """Write the report, then the summary.

    The summary is written last and atomically, because it signals completion to `nsc run`.
    """
    templates = Environment(loader=PackageLoader("sim_bridge", "report"), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    episodes = sorted(summary.get("per_episode", ()), key=compute_severity, reverse=True)
    is_fleet = len(animation["frames"][0]["poses"]) > 1
    page = templates.get_template("report.html").render(
        title=format_title(summary),
        metrics=format_metrics(summary),
        notes=list_notes(summary),
        events=[(event, describe_event(event, is_fleet)) for event in animation["moments"]],
        variants=create_table(summary.get("variants", ()), TABLE_COLUMNS),
        episodes=create_table(episodes[:MAX_TABLE_ROWS], TABLE_COLUMNS),
        omitted_count=max(len(episodes) - MAX_TABLE_ROWS, 0),
        variant=format_parameters(animation.get("parameters")),
        animation=animation,
    )
    (output_directory / REPORT_FILE).write_text(page, encoding="utf-8", errors="replace")
    partial_path = output_directory / f".{SUMMARY_FILE}.partial"
    partial_path.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    partial_path.replace(output_directory / SUMMARY_FILE)
