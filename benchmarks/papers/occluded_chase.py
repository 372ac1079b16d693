"""The `chase_blind` scenario with a forecaster retrained per seed, and with the plain chaser."""

from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.common.tables import Table, parse_options
from node_models.data.loader import generate_data
from node_models.forecaster.training import prepare_training_data, train_forecaster
from node_models.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from node_models.training.recipes import load_recipe
from node_models.training.training_state import to_arrays
from sim_bridge.evaluation.runner import evaluate_scenario
from sim_bridge.scenario.loader import load_scenario

EPISODE_COUNT = 10  # per training seed; no episode seed is reused


def main() -> None:
    args = parse_options(__doc__, seed_count=5, double_precision=False)
    table = Table(show_medians=True)
    scenario, recipe = load_scenario("chase_blind"), load_recipe("chaser_blind")
    errors: dict[str, list[float]] = {}
    with TemporaryDirectory() as directory:
        for seed in range(args.seeds):
            seeded_recipe = recipe.model_copy(update={"seed": seed})
            model = train_forecaster(
                prepare_training_data(seeded_recipe, generate_data(seeded_recipe.generate, seed))
            ).model
            path = Path(directory, "model.safetensors")
            write_checkpoint(
                Checkpoint(path, model.architecture, model.solver, to_arrays(model.state_dict()))
            )
            episode_seeds = range(1000 + seed * EPISODE_COUNT, 1000 + (seed + 1) * EPISODE_COUNT)
            baselines = {"chaser, one seed": read_checkpoint("chaser").path} if not seed else {}
            for name, checkpoint in (baselines | {"with modulators": path}).items():
                summary = evaluate_scenario(
                    scenario._replace(checkpoint=checkpoint), episode_seeds
                )[0]
                keys = ("success_rate", "collisions", "return_error", "straight_on_error")
                table.add_metrics(name, **{key: summary[key] for key in keys})
                errors.setdefault(name, []).extend(
                    episode["return_error"] for episode in summary["per_episode"]
                )
            errors.setdefault("constant velocity", []).extend(
                episode["straight_on_error"] for episode in summary["per_episode"]
            )
    for name, values in errors.items():
        plt.plot(np.linspace(0, 1, len(values)), np.sort(values), label=name)
    plt.gca().set(xlabel="fraction of episodes", ylabel="error when the target reappears (m)")
    plt.legend()
    table.print_and_save(args.out, "blind")


if __name__ == "__main__":
    main()
