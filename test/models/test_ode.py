"""Tests of fields, solvers, the energy cap and continuous iteration."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from node_models import HiDeS, Iteration, integrate
from node_models.energy import energy, integrate_capped
from node_models.ode.native.export import is_exportable
from node_models.ode.rollout import unroll_field
from node_models.settings import Solver

torch.set_num_threads(1)


def randomize_weights(module, std=0.3, seed=0):
    torch.manual_seed(seed)
    for parameter in module.double().parameters():
        parameter.data.normal_(0.0, std)
    return module


@pytest.mark.parametrize("method", ["euler", "midpoint", "rk4"])
def test_unroll_field_matches_torchdiffeq(method):
    field = randomize_weights(HiDeS(3, 2, (8,), modulators=2))
    initial_state = torch.randn(4, 3, 2).double()
    context = torch.randn(4, 2).double()
    actual = unroll_field(
        field, initial_state, context.expand(9, -1, -1), Solver(method=method, step=0.1)
    )
    expected = integrate(lambda t, x: field(t, x, context), initial_state, 0.1, 9, method)
    assert torch.allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("method", "batch", "options"),
    [
        ("rk4", 1, {}),
        ("euler", 70, {"chained": False, "sees_position": False, "inputs": 2}),
        ("midpoint", 33, {"activation": "silu", "modulators": 2, "inputs": 1}),
        ("rk4", 32, {"activation": "elu", "heavy_ball": True, "modulators": 1}),
    ],
)
@pytest.mark.parametrize("hidden", [(1,), (64, 64), (33, 7, 95)])
def test_native_states_and_gradients_match_torchdiffeq(method, batch, options, hidden):
    field = randomize_weights(HiDeS(2, 3, hidden, scale=(1, 2, 3), **options), 0.2)
    context_size = options.get("modulators", 0) + options.get("inputs", 0)
    initial_state, contexts = torch.randn(batch, 2, 3), torch.randn(4, batch, context_size)

    def unroll_with_torchdiffeq(field, initial_state, contexts, solver):
        states = [initial_state]
        for context in contexts:
            states.append(integrate(partial(field, context=context), states[-1], 0.1, 1, method)[1])
        return torch.stack(states)

    def compute_states_and_gradients(unroll, dtype):
        inputs = [tensor.to(dtype).requires_grad_() for tensor in (initial_state, contexts)]
        states = unroll(field.to(dtype), *inputs, Solver(method=method, step=0.1))
        return states, *torch.autograd.grad(states.sin().sum(), (*inputs, *field.parameters()))

    expected = compute_states_and_gradients(unroll_with_torchdiffeq, torch.float64)
    actual = compute_states_and_gradients(unroll_field, torch.float32)
    assert is_exportable(field)
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() <= 1e-5 * expected_tensor.norm()


@pytest.mark.parametrize("activation", ["tanh", "silu", "elu"])
def test_native_activations_match_torch_for_large_inputs_and_propagate_nan(activation):
    field = HiDeS(1, 1, (1,), activation=activation).requires_grad_(False)
    for layer in field.network[::2]:
        layer.weight[:], layer.bias[:] = 1.0, 0.0
    x = torch.cat((torch.linspace(-30, 30, 6001), torch.tensor([torch.nan])))[:, None, None]
    actual = unroll_field(field, x, torch.zeros(1, len(x), 0), Solver(method="euler", step=1))[1]
    assert torch.allclose(actual, x + field(None, x), rtol=1e-6, atol=1e-6, equal_nan=True)


def test_heavy_ball_depends_on_velocity_only_through_damping():
    field = randomize_weights(HiDeS(2, 2, heavy_ball=True))
    state, velocity_offset = torch.randn(5, 2, 2).double(), torch.tensor([[0.0, 0.0], [1.0, -2.0]])
    acceleration_change = field(None, state + velocity_offset)[:, 1] - field(None, state)[:, 1]
    assert torch.allclose(
        acceleration_change, -field.damping.sigmoid() * velocity_offset[1].double()
    )


@pytest.mark.parametrize("order", [2, 3])
def test_hard_cap_bounds_fleet_energy_and_is_inactive_when_loose(order):
    field = randomize_weights(HiDeS(order, 2, (8,)), 0.5).requires_grad_(False)
    initial_state = torch.zeros(2, 3, order, 2).double()
    initial_state[:, :, 0] = torch.randn(2, 3, 2)
    uncapped_states = integrate(field, initial_state, 0.05, 80)
    uncapped_energy = energy(uncapped_states[1:, ..., 1, :])
    cap = float(uncapped_energy.min()) / 5
    capped_energy = energy(integrate_capped(field, initial_state, 0.05, 80, cap)[1:, ..., 1, :])
    assert ((cap / 4 < capped_energy) & (capped_energy <= cap)).all()
    assert torch.allclose(
        integrate_capped(field, initial_state, 0.05, 10, 1e9), uncapped_states[:11]
    )


def test_hard_cap_holds_with_coarse_solver_step():
    field = randomize_weights(HiDeS(2, 2, (8,)), 1.0).requires_grad_(False)
    states = integrate_capped(field, torch.zeros(1, 2, 2).double(), 0.2, 30, cap=5.0, gain=1.0)
    assert 2.0 < energy(states[1:, :, 1]) <= 5.0


def test_initial_velocity_that_cannot_stop_within_cap_is_rejected():
    with pytest.raises(ValueError, match="cap"):
        integrate_capped(HiDeS(2, 2), torch.full((1, 2, 2), 9.0), 0.1, 5, cap=1.0)


@settings(max_examples=25)
@given(st.integers(1, 5), st.integers(0, 3), st.floats(-2, 2), st.floats(-2, 2), st.integers(0, 99))
def test_iteration_satisfies_group_laws_for_any_weights(dim, warps, s, t, seed):
    layer, x = randomize_weights(Iteration(dim, warps), 0.1, seed), torch.randn(6, dim).double()
    assert torch.allclose(layer(x, 0.0), x, atol=1e-7)
    assert torch.allclose(layer(layer(x, s), t), layer(x, s + t), atol=1e-6)
    assert torch.allclose(layer(layer(layer(x, 1), 1), 1), layer(x, 3), atol=1e-6)


def test_affine_map_has_exact_fractional_iterates():
    matrix, offset, x = np.array([[0.0, -0.9], [0.9, 0.0]]), np.array([1.0, 2.0]), np.ones(2)
    layer = Iteration.affine(matrix, offset)
    two_half_steps = layer(layer(torch.from_numpy(x), 0.5), 0.5)
    assert two_half_steps.tolist() == pytest.approx(matrix @ x + offset)
    assert Iteration.affine(1.0, 3.0)(torch.zeros(1).double(), 2.5).item() == pytest.approx(7.5)


@pytest.mark.parametrize("matrix", [[[-0.5, 0], [0, 1]], [[1, 1], [1, 1]], [[-1, 0], [0, -1]]])
def test_map_with_non_positive_eigenvalue_is_rejected(matrix):
    with pytest.raises(ValueError, match="eigenvalue"):
        Iteration.affine(matrix, [0, 0])


def test_fit_recovers_half_iterate_of_nonlinear_map():
    x = np.linspace(0.0, 0.8, 81)[:, None]
    layer = Iteration.fit(x, x / (2 - x), warps=3)
    assert layer(torch.tensor([0.5]).double(), 0.5).item() == pytest.approx(0.414214, abs=3e-4)
