"""Tests of divergence detection in the training loop."""

import pytest

torch = pytest.importorskip("torch")

from node_models.driver.model import Driver
from node_models.driver.training import ImitationDataset, fit_to_expert
from node_models.settings import ChaserRecipe, DaggerRound
from node_models.training.checkpoint import read_checkpoint, write_checkpoint
from node_models.training.loop import MAX_SPIKE_EPOCHS, DivergenceError, run_training_loop
from node_models.training.recipes import load_recipe
from node_models.training.training_state import ResumeFile
from node_safety_controller import InputError


def test_resume_file_preserves_spike_count_and_opens_without_it(tmp_path):
    recipe = ChaserRecipe(stages=[{"epochs": 80, "steps": 1, "learning_rate": 0.01}])
    model, resume_file = torch.nn.Linear(1, 1), ResumeFile(tmp_path / "m.safetensors", recipe)
    losses = iter([1.0, *[1e6] * 100])

    def save_and_interrupt(state):
        if state.epoch == 10:
            resume_file.save(state)
            raise KeyboardInterrupt

    def train_model(**options):
        run_training_loop(
            model, recipe.stages, lambda _: 0 * model.bias.sum() + next(losses), **options
        )

    with pytest.raises(KeyboardInterrupt):
        train_model(on_validation=save_and_interrupt)
    with pytest.raises(DivergenceError, match=f"at epoch {1 + MAX_SPIKE_EPOCHS};"):
        train_model(resume_state=resume_file.read())
    checkpoint = read_checkpoint(resume_file.path)
    del checkpoint.training_arrays["spike_epochs"]
    write_checkpoint(checkpoint)
    assert resume_file.read().spike_epochs == 0


def test_driver_divergence_error_names_rounds():
    recipe = load_recipe("barn")
    dataset = ImitationDataset(torch.ones(8, recipe.model.observation_size), torch.ones(8, 2))
    stage = DaggerRound(episodes=1, updates=50, learning_rate=1e9)
    with pytest.raises(InputError, match=r"^rounds: training diverged"):
        fit_to_expert(Driver(recipe.model), dataset, recipe, stage)
