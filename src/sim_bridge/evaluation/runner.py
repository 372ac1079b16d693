"""Execution of episodes over scenario variants, and aggregation of their metrics."""

import sys
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from tqdm import tqdm

from ..report.output_files import AGGREGATORS, Row, compute_severity
from ..scenario.loader import Scenario
from . import confidence_intervals
from .episode_cache import EpisodeCache
from .executors import connect_to_cluster, create_local_workers, run_jobs
from .sweep import Variant, run_job

NON_METRIC_KEYS = ("scenario", "seed", "robots", "faults", "parameters")


def _aggregate_episodes(rows: Sequence[Row]) -> Row:
    keys = dict.fromkeys(key for row in rows for key in row if key not in NON_METRIC_KEYS)
    columns = {key: [row[key] for row in rows if row.get(key) is not None] for key in keys}
    columns["collision_rate"] = [float(row["collisions"] > 0) for row in rows]
    metrics, intervals = dict.fromkeys(columns), {}
    for key, values in columns.items():
        if values:
            metrics[key] = round(AGGREGATORS.get(key, fmean)(values), 4)
            if key not in (*AGGREGATORS, "duration"):
                intervals[key] = (
                    confidence_intervals.compute_rate_interval
                    if "_rate" in key
                    else confidence_intervals.compute_mean_interval
                )(values)
    faults: Counter[str] = Counter()
    for row in rows:
        faults.update(row["faults"])
    return {
        "robots": max(row["robots"] for row in rows),
        "episodes": len(rows),
        **metrics,
        "faults": dict(faults.most_common(3)),
        "intervals": {key: interval for key, interval in intervals.items() if interval},
    }


def run_sweep(
    variants: Sequence[Variant],
    seeds: range,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    cache: EpisodeCache | None = None,
    animated: bool = True,
    show_window: bool = False,
) -> tuple[Row, Row]:
    """Run one episode per variant and seed. Return the summary and the worst episode's animation.

    Neither depends on where the episodes ran, on their order, or on which were in `cache`.
    """
    cache = cache or EpisodeCache(None)
    episodes = {(variant.key, seed): variant for variant in variants for seed in seeds}
    tie_breakers = {episode_key: -index for index, episode_key in enumerate(episodes)}
    rows = cache.rows

    def get_severity_rank(episode_key: tuple[str, int]) -> tuple[Any, ...]:
        return compute_severity(rows[episode_key]), tie_breakers[episode_key]

    pending_jobs = [
        (variant, episode_key[1], animated, show_window)
        for episode_key, variant in episodes.items()
        if episode_key not in rows
    ]
    if cached_count := len(episodes) - len(pending_jobs):
        print(
            f"nsc: resuming; {cached_count} of {len(episodes)} episodes are done", file=sys.stderr
        )
    animated_key, animation = None, {}
    progress = tqdm(total=len(episodes), initial=cached_count, unit="episode", disable=None)
    with (
        progress,
        connect_to_cluster(scheduler)
        if scheduler
        else create_local_workers(min(jobs, len(pending_jobs))) as workers,
    ):
        for (variant, seed, *_), (row, episode_animation) in run_jobs(
            workers, run_job, pending_jobs
        ):
            cache.add(variant.key, row)
            progress.update()
            if animated_key is None or get_severity_rank((variant.key, seed)) > get_severity_rank(
                animated_key
            ):
                animated_key, animation = (variant.key, seed), episode_animation
        # Rerun the worst episode if it came from the cache, which stores no animation.
        if (worst_key := max(episodes, key=get_severity_rank)) != animated_key and animated:
            rerun_jobs = [(episodes[worst_key], worst_key[1], True, False)]
            _, (_, animation) = next(run_jobs(workers, run_job, rerun_jobs))

    first_variant, has_parameters = variants[0], any(variant.parameters for variant in variants)
    summary = {
        "scenario": first_variant.scenario.path.stem,
        "seed": seeds[0],
        "filter": first_variant.filtered,
    }
    episode_rows = [
        rows[episode_key] | ({"parameters": variant.parameters} if has_parameters else {})
        for episode_key, variant in episodes.items()
    ]
    summary |= _aggregate_episodes(episode_rows)
    if len(variants) > 1:
        summary["intervals"] = {}  # variants share seeds, so their episodes are not independent
    if has_parameters:
        summary["variants"] = [
            {
                "parameters": variant.parameters,
                **_aggregate_episodes([rows[variant.key, seed] for seed in seeds]),
            }
            for variant in variants
        ]
    worst_parameters = {"parameters": episodes[worst_key].parameters}
    return summary | {"per_episode": episode_rows}, (animation or {}) | worst_parameters


def evaluate_scenario(
    scenario: Scenario, seeds: range, filtered: bool = True, jobs: int = 1
) -> tuple[Row, Row]:
    """Return the result of `run_sweep` for `scenario` with no parameter overrides."""
    return run_sweep([Variant.from_scenario(scenario, filtered, {})], seeds, jobs=jobs)
