"""DAgger training of a driver: imitation of a scenario's expert in learner-visited states."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from node_models.driver.barriers import get_max_controls
from node_models.driver.model import Driver
from node_models.driver.policy import DrivePolicy
from node_models.driver.training import ImitationDataset, fit_to_expert
from node_models.policy.parameters import PolicyOptions
from node_models.settings import DriverRecipe
from node_safety_controller.array_types import Array
from node_safety_controller.config.file_loader import SCENARIO, locate_file
from node_safety_controller.errors import InputError

from ..scenario.loader import Scenario, load_scenario
from ..tasks.path_following import PathFollowingTask
from ..tasks.policy_source import PolicyCommandSource
from .simulation import Simulation

FIRST_SEED = 2**40  # offset of the layout seeds, which keeps them disjoint from evaluation seeds
MAX_EPISODE_DURATION = 15.0  # s
SEGMENT_DURATION = 0.5  # s between draws of the controller (expert or learner) and steering error
STEERING_NOISE = 0.15  # fraction of the maximum turn control; produces recovery examples
SAMPLE_STRIDE = 2  # ticks per recorded sample


def _collect_episode(
    scenario: Scenario,
    recipe: DriverRecipe,
    model: Driver,
    expert_fraction: float,
    rng: np.random.Generator,
) -> Iterator[tuple[Array, tuple[float, float]]]:
    """Run one episode without the safety filter, and yield (observation, expert control)."""
    spec, config = scenario.spec, scenario.configs[0]
    noise = spec.noise.model_copy(update={"range": recipe.range_noise * rng.random() ** 2})
    scenario = scenario._replace(spec=spec.model_copy(update={"noise": noise}))
    max_speed, max_turn_control = get_max_controls(config.robot)
    with closing(Simulation(scenario, FIRST_SEED + int(rng.integers(FIRST_SEED)))) as sim:
        task = sim.task
        assert isinstance(task, PathFollowingTask)
        speed = sim.layout.speed or max_speed * min(rng.uniform(0.1, 2.5), 1.0)
        policy = DrivePolicy(
            model, recipe.solver, config, PolicyOptions(invariance=False, speed=speed)
        )
        command_source, control = PolicyCommandSource(policy, scenario, sim.layout), np.zeros(2)
        while not sim.is_finished(MAX_EPISODE_DURATION):
            if sim.tick_count % max(round(SEGMENT_DURATION / sim.period), 1) == 0:
                expert_drives = rng.random() < expert_fraction
                steering_error = STEERING_NOISE * max_turn_control * rng.normal() * rng.random()
            command_source(t := sim.time, sim.read_sensors())
            if policy.observation is not None:
                x, y, yaw = command_source.observations.poses[0].tolist()
                expert_control = task.compute_expert_control(t, (x, y, yaw), speed)
                if sim.tick_count % SAMPLE_STRIDE == 0:
                    yield policy.observation, expert_control
                if expert_drives:
                    policy.control = control + min(recipe.bandwidth * sim.period, 1) * (
                        expert_control - control
                    )
            control = policy.control.copy()
            v, w = control[0], control[1] + steering_error
            sim.actuators.send_command(t, 0, (v, 0.0, w), w if config.robot.wheelbase else None)
            sim.advance()


def train_dagger(
    recipe: DriverRecipe, recipe_directory: Path, device: torch.device
) -> tuple[Driver, float]:
    """Train a driver, and return it with its final loss. Raises InputError."""
    try:
        scenario = load_scenario(
            locate_file(recipe.scenario, SCENARIO, recipe_directory), with_policy=False
        )
    except InputError as error:
        raise InputError(f"scenario: {error}") from None
    spec, robot = scenario.spec, scenario.configs[0].robot
    if not spec.follows_path:
        raise InputError(
            f"scenario: {scenario.path} has no expert; add an `overtake` or `barn` section"
        )
    if scenario.barn_worlds and spec.barn and spec.barn.worlds != "others":
        raise InputError(
            f"{scenario.path}: barn.worlds: '{spec.barn.worlds}' includes the test worlds; "
            "set `worlds: others` for training"
        )
    if spec.barn and robot.wheelbase:
        raise InputError(
            f"{scenario.path}: fleet.config: the barn expert does not support Ackermann robots; "
            "use another config"
        )
    recipe.model.check_compatibility(robot, "model")
    torch.manual_seed(recipe.seed)
    model, rng = Driver(recipe.model), np.random.default_rng(recipe.seed)
    model.scale.copy_(torch.tensor(get_max_controls(robot)))
    samples: list[tuple[Array, tuple[float, float]]] = []
    episode_count = sum(stage.episodes for stage in recipe.rounds)
    with tqdm(total=episode_count, desc="training", unit="episode", mininterval=1) as progress_bar:
        for stage in recipe.rounds:
            for _ in range(stage.episodes):
                samples += _collect_episode(scenario, recipe, model.cpu(), stage.expert_share, rng)
                progress_bar.update()
            if not samples:
                raise InputError(
                    f"scenario: {scenario.path}: no training samples were collected, "
                    "because the robot's sensor readings were never valid"
                )
            dataset = ImitationDataset(
                *(torch.from_numpy(np.array(column)) for column in zip(*samples, strict=True))
            )
            loss = fit_to_expert(model.to(device), dataset, recipe, stage)
            progress_bar.set_postfix(loss=f"{loss:.2e}")
    return model.eval(), loss
