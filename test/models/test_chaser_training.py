import pytest

torch = pytest.importorskip("torch")

from node_models import HiDeS, integrate
from node_models.chaser.demonstrations import generate_demonstrations
from node_models.chaser.model import ERROR, Chaser
from node_models.chaser.training import train_chaser
from node_models.energy import energy, energy_penalty
from node_models.settings import ChaserRecipe
from node_models.training.losses import compute_late_weighted_loss
from node_safety_controller import InputError

torch.set_num_threads(1)


def create_recipe(epochs=150, learning_rate=0.01, model=(), **overrides):
    stage = {"epochs": epochs, "steps": 3, "learning_rate": learning_rate}
    return ChaserRecipe(
        model={"hidden": [16], **dict(model)}, stages=[stage], batch=64, **overrides
    )


def predict_held_out(recipe, model):
    torch.manual_seed(99)
    initial_state, labels = generate_demonstrations(recipe, model, 3)
    return integrate(model, initial_state, recipe.solver.step, 3), labels


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("chained", [True, False])
def test_only_chained_field_shifts_derivative_blocks(order, chained):
    state = torch.randn(7, order, 2)
    derivative = HiDeS(order, 2, chained=chained)(torch.zeros(()), state)
    assert derivative.shape == state.shape
    assert torch.equal(derivative[:, :-1], state[:, 1:]) == (chained or order == 1)


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_solver_converges_at_expected_order(method, order):
    def compute_error(step_count):
        final_state = integrate(
            lambda t, x: -x, torch.ones(1).double(), 1 / step_count, step_count, method
        )[-1]
        return abs(final_state.item() - 1 / torch.e)

    assert compute_error(16) / compute_error(32) == pytest.approx(2**order, rel=0.1)


def test_loss_weights_late_steps_and_includes_derivatives():
    def compute_loss(step, block):
        predicted = torch.zeros(5, 1, 3, 2)
        predicted[step, :, block] = 1.0
        return compute_late_weighted_loss(predicted, torch.zeros_like(predicted), 4).item()

    assert compute_loss(4, 0) == pytest.approx(16 * compute_loss(2, 0))
    assert compute_loss(4, 2) == compute_loss(4, 0) > 0


def test_energy_penalty_is_hinge_at_cap():
    velocity = torch.ones(200, 1, 2)
    assert energy_penalty(velocity, 400.0) == 0
    assert energy_penalty(velocity, 200.0) == pytest.approx(1.0)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_each_label_block_is_derivative_of_previous_block(order):
    recipe = create_recipe(model={"order": order}, solver={"step": 0.002})
    labels = generate_demonstrations(recipe, Chaser(recipe.model), 50)[1]
    finite_differences = (labels[2:, :, :-1] - labels[:-2, :, :-1]) / 0.004
    assert torch.allclose(finite_differences, labels[1:-1, :, 1:], rtol=0.02, atol=0.05)


@pytest.mark.parametrize(("order", "chained"), [(1, True), (2, False), (3, True), (4, True)])
def test_training_reduces_held_out_loss(order, chained):
    recipe = create_recipe(300, model={"order": order, "chained": chained})
    columns = ERROR if order == 1 else slice(None)  # order 1 cannot predict the target

    def compute_loss(model):
        return compute_late_weighted_loss(
            *(tensor[..., columns] for tensor in predict_held_out(recipe, model)), 4
        )

    assert compute_loss(train_chaser(recipe)[0]) < compute_loss(Chaser(recipe.model)) / 3


def test_tight_cap_reduces_energy():
    def compute_mean_energy(recipe):
        model = train_chaser(recipe)[0]
        return energy(model.compute_velocity(predict_held_out(recipe, model)[0][1:])).mean()

    assert compute_mean_energy(create_recipe(max_energy=20)) < 0.6 * compute_mean_energy(
        create_recipe()
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_training_matches_cpu():
    cpu_loss, cuda_loss = (train_chaser(create_recipe(20), device)[1] for device in ("cpu", "cuda"))
    assert cuda_loss == pytest.approx(cpu_loss, rel=1e-2)


def test_divergence_is_reported():
    with pytest.raises(InputError, match="learning_rate"):
        train_chaser(create_recipe(learning_rate=1e9))


def test_nsc_train_writes_loadable_checkpoint_and_does_not_overwrite(nsc, tmp_path):
    from node_models import load_policy

    (tmp_path / "tiny.yaml").write_text("stages: [{epochs: 2, steps: 2, learning_rate: 1e-3}]")
    first_run = nsc("train", "tiny.yaml")
    assert first_run.returncode == 0
    assert "2/2" in first_run.stderr
    assert load_policy(tmp_path / "tiny.safetensors", [[0, 0]]).step(0, [[0, 0, 0]]).shape == (1, 3)
    second_run = nsc("train", "tiny.yaml")
    assert second_run.returncode == 2
    assert "already exists" in second_run.stderr
