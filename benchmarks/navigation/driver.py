"""The lidar driver policy: plain, with invariance only, with the filter only, and with both."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from ruamel.yaml import YAML

from node_safety_controller import Config
from node_safety_controller.config.file_loader import RECIPE, locate_file, read_yaml
from sim_bridge.evaluation.runner import evaluate_scenario
from sim_bridge.scenario.barn import read_barn_worlds
from sim_bridge.scenario.loader import Scenario, load_scenario
from sim_bridge.scenario.schema import Box

MODES = {  # invariance, filter
    "plain": (False, False),
    "invariance": (True, False),
    "filter": (False, True),
    "both": (True, True),
}
METRIC_KEYS = (
    "episodes",
    "collisions",
    "success_rate",
    "min_clearance",
    "travel_time",
    "barn_score",
)


def override_scenario(scenario: Scenario, **blocks: dict[str, Any]) -> Scenario:
    spec = scenario.spec
    update = {
        key: getattr(spec, key).model_copy(update=overrides) for key, overrides in blocks.items()
    }
    return scenario._replace(spec=spec.model_copy(update=update))


def create_conditions(args: argparse.Namespace) -> dict[str, tuple[Scenario, int]]:
    """Return the scenario and the episode count of each test condition."""
    scenario = override_scenario(load_scenario(args.scenario), policy={"compile": True})
    if args.scenario == "barn":
        barn_worlds = read_barn_worlds(args.archive, "others" if args.others else "test")
        scenario = scenario._replace(barn_worlds=barn_worlds)
        return {"no map": (scenario, min(args.episodes, len(barn_worlds)))}
    reduced_count, lane_barrier = max(args.episodes // 8, 1), Box(at=(46.0, 1.05), size=(80.0, 1.1))
    parameters = scenario.configs[0].to_parameters()
    tracking_config = Config.from_parameters(
        parameters | {"scan": parameters["scan"] | {"track": True}}
    )
    blocked_scenario = override_scenario(scenario, obstacles={"boxes": (lane_barrier,)})
    return {
        "no noise": (override_scenario(scenario, noise={"range": 0.0}), args.episodes),
        "10 cm of noise": (override_scenario(scenario, noise={"range": 0.1}), args.episodes),
        "filter tracks": (scenario._replace(configs=(tracking_config,)), reduced_count),
        # Neither condition occurs in training. The second is impassable: only collisions count.
        "straying car": (override_scenario(scenario, overtake={"stray": 0.8}), reduced_count),
        "left lane shut": (
            blocked_scenario._replace(
                spec=blocked_scenario.spec.model_copy(update={"duration": 8})
            ),
            reduced_count,
        ),
    }


def train_checkpoint(name: str, seed: int, output_directory: Path) -> Path:
    """Train the shipped recipe `name` with `seed`, unless `output_directory` has the checkpoint."""
    recipe, checkpoint = (
        output_directory / f"{name}-{seed}.{suffix}" for suffix in ("yaml", "safetensors")
    )
    if not checkpoint.exists():
        YAML().dump(read_yaml(locate_file(name, RECIPE)) | {"seed": seed}, recipe)
        command = ["-m", "node_safety_controller", "train", recipe, "--out", checkpoint]
        subprocess.run([sys.executable, *command], check=True, stdout=sys.stderr)
    return checkpoint


def plot_results(results: dict[str, Any], worst_animation: dict[str, Any], path: Path) -> None:
    _, (clearance_ax, time_ax, path_ax) = plt.subplots(1, 3, figsize=(16, 0.3 * len(results) + 2.5))
    for ax, key in ((clearance_ax, "min_clearance"), (time_ax, "travel_time")):
        for row, summary in enumerate(results.values()):
            values = [
                episode[key] for episode in summary["per_episode"] if episode[key] is not None
            ]
            ax.plot(values, np.full(len(values), -row), "|", alpha=0.4)
        ax.set(xlabel=key.replace("_", " "), yticks=[])
    clearance_ax.set_yticks(-np.arange(len(results)), list(results))
    velocity = np.array(
        worst_animation["box_velocities"][-1] if worst_animation["boxes"] else (0, 0)
    )
    positions = np.array(
        [frame["poses"][0][:2] - frame["t"] * velocity for frame in worst_animation["frames"]]
    )
    path_ax.plot(*positions.T)
    for x, y, _, _, radius in worst_animation["posts"]:
        path_ax.add_patch(plt.Circle((x, y), radius, color="grey"))
    for x, y, _, length, width in worst_animation["boxes"][-1:]:
        path_ax.add_patch(
            plt.Rectangle((x - length / 2, y - width / 2), length, width, color="grey")
        )
    path_ax.set(title="worst episode of the last mode, in the obstacle frame", aspect="equal")
    plt.savefig(path, dpi=90, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=("overtake", "barn"))
    parser.add_argument("archive", type=Path, nargs="?", help="barn_worlds.npz (barn only)")
    parser.add_argument("--others", action="store_true", help="use the 250 tuning worlds")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument(
        "--seeds",
        type=int,
        default=3,
        help="number of training seeds; seed 0 uses the shipped checkpoint",
    )
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    args = parser.parse_args()
    if (args.scenario == "barn") != bool(args.archive):
        parser.error("archive: required for scenario barn, and not accepted for scenario overtake")
    args.out.mkdir(parents=True, exist_ok=True)
    results, animations = {}, {}
    cases = create_conditions(args)
    runs = [(0, mode, condition) for mode in args.modes for condition in cases]
    if "both" in args.modes:  # other seeds: mode "both" only, in the first two conditions
        runs += [
            (seed, "both", condition)
            for seed in range(1, args.seeds)
            for condition in list(cases)[:2]
        ]
    for seed, mode, condition in runs:
        (invariance, use_filter), (scenario, episode_count) = MODES[mode], cases[condition]
        if condition == "filter tracks" and not use_filter:
            continue
        scenario = override_scenario(scenario, policy={"invariance": invariance})
        if seed:
            scenario = scenario._replace(checkpoint=train_checkpoint(args.scenario, seed, args.out))
            episode_count = min(episode_count, 50)
        name = f"{condition}, {mode}, seed {seed}"
        results[name], animation = evaluate_scenario(
            scenario, range(episode_count), use_filter, args.jobs
        )
        animations.setdefault(mode, animation)
        cells = (f"{key} {results[name][key]}" for key in METRIC_KEYS if key in results[name])
        print(f"{name:36}", *cells, flush=True)
    (args.out / f"{args.scenario}.json").write_text(json.dumps(results))
    plot_results(
        dict(sorted(results.items())), animations[args.modes[-1]], args.out / f"{args.scenario}.png"
    )
    print(f"wrote {args.out / args.scenario}.png")


if __name__ == "__main__":
    main()
