"""Scenario variants of a parameter sweep, and episode jobs that any process can run."""

import hashlib
import itertools
import json
import math
import pickle
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

from node_models.policy.loader import needs_checkpoint
from node_safety_controller.errors import InputError

from ..scenario.loader import Scenario, load_scenario
from ..scenario.placement import sample_layout

MAX_VARIANTS, MAX_EPISODES = 1000, 100_000
PACKAGES = ("node_safety_controller", "node_models", "sim_bridge")
# Dask workers are multithreaded, and the loaded policy is reused between episodes.
_EPISODE_LOCK = threading.Lock()


@cache
def compute_code_digest() -> str:
    """Return the SHA-256 digest of the source of PACKAGES.

    It keeps cached or remote results of another code version out of a sweep.
    """
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(itertools.chain(*((root / name).rglob("*.py") for name in PACKAGES))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class Variant(NamedTuple):
    """A self-contained scenario variant: a worker needs none of the client's files to run it."""

    parameters: dict[str, Any]  # the swept values
    scenario: Scenario
    filtered: bool
    weights: bytes  # contents of the checkpoint file
    code_digest: str
    key: str  # equal if and only if each seed gives the same result

    @classmethod
    def from_scenario(cls, scenario: Scenario, filtered: bool, parameters: dict[str, Any]) -> Self:
        path = scenario.checkpoint
        weights = path.read_bytes() if path and needs_checkpoint(path) else b""
        settings = [model.model_dump_json() for model in (scenario.spec, *scenario.configs)]
        digest = hashlib.sha256(json.dumps([scenario.path.stem, filtered, settings]).encode())
        digest.update(
            pickle.dumps((scenario.occupancy_map, scenario.pedestrians, scenario.barn_worlds))
        )
        digest.update(weights + compute_code_digest().encode())
        return cls(
            parameters, scenario, filtered, weights, compute_code_digest(), digest.hexdigest()[:24]
        )


def create_variants(
    scenario_name: str,
    fixed_overrides: Mapping[str, Any],
    grid: Mapping[str, list[Any]],
    filtered: bool,
    seed: int | None,
) -> list[Variant]:
    """Return one variant per combination of the values in `grid`. Raise InputError if invalid."""
    if (variant_count := math.prod(map(len, grid.values()))) > MAX_VARIANTS:
        raise InputError(
            f"--set: {variant_count:,} combinations exceed the limit of {MAX_VARIANTS:,}"
        )
    variants: dict[str, Variant] = {}
    for values in itertools.product(*grid.values()):
        parameters = dict(zip(grid, values, strict=True))
        scenario = load_scenario(scenario_name, changes={**fixed_overrides, **parameters})
        # Validate the layout once here instead of in every worker.
        sample_layout(scenario, scenario.spec.seed if seed is None else seed)
        variant = Variant.from_scenario(
            scenario, filtered, json.loads(json.dumps(parameters, default=str))
        )
        if duplicate := variants.get(variant.key):
            raise InputError(
                f"--set: {duplicate.parameters} and {parameters} give identical simulations; "
                "remove one. A scenario's `lidar` and `fleet.sources` replace the filter's "
                "sources"
            )
        variants[variant.key] = variant
    return list(variants.values())


@cache
def _write_temporary_checkpoint(weights: bytes) -> tuple[Path, Any]:
    directory = TemporaryDirectory(prefix="nsc-policy-")  # cached, so kept until exit
    (path := Path(directory.name, "policy.safetensors")).write_bytes(weights)
    return path, directory


def run_job(variant: Variant, seed: int, animated: bool, show_window: bool) -> tuple[Any, Any]:
    """Run one episode. Return its summary, and its animation if `animated` (otherwise None)."""
    from ..engine.episode import run_episode  # lazy: only workers load the policy

    if variant.code_digest != compute_code_digest():
        raise InputError(
            "--scheduler: a worker has another version of this package; install the client's "
            "version"
        )
    scenario, path = variant.scenario, variant.scenario.checkpoint
    with _EPISODE_LOCK:
        if (
            path
            and variant.weights
            and not (path.is_file() and path.read_bytes() == variant.weights)
        ):
            scenario = scenario._replace(checkpoint=_write_temporary_checkpoint(variant.weights)[0])
        summary, animation = run_episode(scenario, seed, variant.filtered, animated, show_window)
    return summary, animation if animated else None
