import copy
import shutil
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from torch import nn
from torchdiffeq import odeint

from node_models import HiDeS
from node_models.invariance import (
    AffineInput,
    HiddenLayer,
    InvarianceError,
    Invariant,
    NonAffineInput,
    OutputLayer,
    Spec,
    project,
)

torch.set_num_threads(1)
ROUTES = ("output", "hidden", "affine", "non-affine")
ZERO = torch.zeros((), dtype=torch.float64)


@pytest.fixture(autouse=True, scope="module")
def _use_double_precision():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


class DriftField(nn.Module):
    """A field that drifts in +x, with a random perturbation and an optionally non-affine input."""

    def __init__(self, seed=0, affine=True):
        super().__init__()
        torch.manual_seed(seed)
        self.hidden, self.output, self.affine = nn.Linear(2, 16), nn.Linear(16, 2), affine
        self.output.bias.data = torch.tensor([1.0, 0.0])

    def forward(self, t, x, signal=None):
        derivative = self.output(self.hidden(x).tanh()) + 0.2 * torch.sin(3 * t)
        if signal is None:
            return derivative
        return derivative + (signal if self.affine else signal + 0.5 * (signal + x).tanh())


def wall_barrier(x):
    return 1.0 - x[:, 0]


def disc_barrier(x):
    return (x - x.new_tensor([0.5, 0.4])).square().sum(1) - 0.04


def create_invariant(route, specs=(wall_barrier, disc_barrier), seed=0, **options):
    field = DriftField(seed, affine=route != "non-affine")

    def compute_signal(t):
        return torch.stack((1.0 + t.sin(), 0.3 * t.cos()))

    routes = {
        "output": OutputLayer(field.output, columns=range(4)),
        "hidden": HiddenLayer(field.hidden),
        "affine": AffineInput(compute_signal),
        "non-affine": NonAffineInput(compute_signal),
    }
    return Invariant(field, specs, routes[route], **options)


def integrate_model(model, initial_states, duration=2.0, step_count=100):
    times = torch.linspace(0, duration, step_count + 1)
    with torch.no_grad():
        return model.trajectory(torch.as_tensor(initial_states), times, method="rk4")


@given(
    seed=st.integers(0, 10**6),
    constraint_count=st.integers(1, 12),
    variable_count=st.integers(1, 6),
)
def test_qp_returns_minimum_norm_feasible_point(seed, constraint_count, variable_count):
    torch.manual_seed(seed)
    a = torch.randn(4, constraint_count, variable_count) * 10 ** (
        6 * torch.rand(4, constraint_count, 1) - 3
    )
    a[:, -1] = 2 * a[:, 0]  # parallel constraints
    feasible_point = torch.randn(4, variable_count)
    b = (a @ feasible_point[..., None])[..., 0] + torch.rand(4, constraint_count) * a.norm(dim=2)
    w, failed_indices = project(a, b)
    assert failed_indices == []
    assert ((a @ w[..., None])[..., 0] <= b + 1e-8 * a.norm(dim=2)).all()
    assert ((w * (feasible_point - w)).sum(1) >= -1e-8).all()  # a projection's optimality condition
    assert torch.allclose(project(a.requires_grad_(), b)[0], w, atol=1e-7)


def test_qp_returns_indices_of_unsolved_samples():
    rows = torch.tensor([[1.0], [-1.0]]).expand(4, 2, 1)
    bounds = torch.tensor([[1.0, 1.0], [-1.0, -1.0], [-1.0, 2.0], [torch.nan, 1.0]])
    w, failed_indices = project(rows, bounds)
    assert (w.flatten().tolist(), failed_indices) == ([0.0, 0.0, -1.0, 0.0], [1, 3])


def test_qp_gradients_match_finite_differences():
    torch.manual_seed(0)
    rows, bounds = torch.randn(8, 4, 5, requires_grad=True), torch.randn(8, 4, requires_grad=True)
    assert torch.autograd.gradcheck(lambda a, b: project(a, b)[0], (rows, bounds))
    assert torch.autograd.gradgradcheck(lambda a, b: project(a, b)[0], (rows, bounds))


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6))
@example(seed=30639)  # RK4's truncation error in h is 2e-6 at 150 steps, and 6e-8 at 300
def test_every_route_enforces_specs_that_unconstrained_field_violates(route, seed):
    model = create_invariant(route, seed=seed, backend="traced")
    initial_states = torch.rand(8, 2) - torch.tensor([1.0, 0.2])
    states = integrate_model(model, initial_states, 3.0, 300).flatten(0, 1)
    assert min(wall_barrier(states).min(), disc_barrier(states).min()) >= -1e-6
    signal = getattr(model.route, "signal", lambda t: None)
    with torch.no_grad():
        unconstrained_states = odeint(
            lambda t, x: model.field(t, x, signal(t)), initial_states, torch.tensor([0.0, 3.0])
        )
    assert wall_barrier(unconstrained_states[-1]).min() < -0.1


@pytest.mark.parametrize("route", ["output", "hidden"])
def test_field_is_unchanged_far_from_boundary(route):
    model, x = create_invariant(route, [wall_barrier]), torch.tensor([[-5.0, 0.0]])
    derivative = model(ZERO, model.start(x))
    assert torch.equal(derivative[0] if route == "hidden" else derivative, model.field(ZERO, x))


@pytest.mark.parametrize("route", ROUTES)
def test_unsafe_initial_state_converges_to_safe_set(route):
    states = integrate_model(
        create_invariant(route, [Spec(wall_barrier, 6.0)], backend="traced"), [[1.2, 0.0]], 3.0
    )
    assert wall_barrier(states[-1]).item() > -1e-6


def test_hidden_weights_recover_after_obstacle():
    model = create_invariant("hidden", [disc_barrier], backend="traced")
    with torch.no_grad():
        initial_state = model.start(torch.tensor([[0.0, 0.35]]))
        _, offsets = odeint(model, initial_state, torch.linspace(0, 4, 201), method="rk4")
    offset_norms = offsets.norm(dim=2)
    assert offset_norms[-1] < 0.2 * offset_norms.max()


def test_start_finds_admissible_weight_offset_near_boundary():
    model = create_invariant("hidden", [wall_barrier], backend="traced")
    assert model.start(torch.tensor([[0.999, 0.0]]))[1].any()
    assert wall_barrier(integrate_model(model, [[0.999, 0.0]], 0.5, 50)[:, 0]).min() >= -1e-6


def create_hides_invariant(order, **spec):
    torch.manual_seed(0)
    field = HiDeS(order, 2, (8,)).double()
    field.network[-1].bias.data += 1.0
    specs = [Spec(lambda x: 1.0 - x[:, 0, 0], **spec)]
    return Invariant(field, specs, OutputLayer(field.network[-1]), backend="traced")


@pytest.mark.parametrize("order", [1, 2, 3])
def test_higher_degree_holds_integrator_chain_at_limit(order):
    position = integrate_model(
        create_hides_invariant(order, degree=order, gain=5.0), torch.zeros(1, order, 2), 7.0
    )[:, 0, 0, 0]
    assert 0.99 < position.max() <= 1.0 + 1e-6


@pytest.mark.parametrize(
    ("degree", "expected_fix"), [(1, "increase degree"), (3, "decrease degree by 1")]
)
def test_wrong_degree_is_reported(degree, expected_fix):
    with pytest.raises(InvarianceError, match=expected_fix):
        create_hides_invariant(2, degree=degree)(ZERO, torch.zeros(1, 2, 2))


def test_inadmissible_initial_velocity_is_reported_without_start_call():
    state = torch.tensor([[[0.9, 0.0], [5.0, 0.0]]])
    with pytest.raises(InvarianceError, match="faster than its gains allow"):
        odeint(create_hides_invariant(2, degree=2), state, torch.tensor([0.0, 1.0]))


def test_weights_without_effect_on_spec_are_reported():
    field = DriftField()
    route = OutputLayer(field.output, rows=[1])
    with pytest.raises(InvarianceError, match=r"\(wall_barrier\).*does not depend on the selected"):
        integrate_model(Invariant(field, [wall_barrier], route), [[0.0, 0.0]])
    with pytest.raises(InvarianceError, match=r"value 0.*no effect on h at this state"):
        integrate_model(Invariant(field, [lambda x: 1.0 - x], route), [[0.99, 0.0]])


def test_nonlinearity_after_adjusted_layer_is_reported():
    field = DriftField()
    with pytest.raises(InvarianceError, match="not affine"):
        integrate_model(Invariant(field, [wall_barrier], OutputLayer(field.hidden)), [[1.3, 0.0]])


def test_infeasible_qp_raises_or_stops_only_that_sample():
    specs = [wall_barrier, lambda x: x[:, 0] - 2.0 * (x[:, 1] > 0)]
    x = torch.tensor([[0.5, -1], [0.5, 1]])
    with pytest.raises(InvarianceError, match=r"sample 1.*infeasible"):
        create_invariant("output", specs)(ZERO, x)
    non_strict_model = create_invariant("output", specs, strict=False)
    assert non_strict_model(ZERO, x).any(1).tolist() == [True, False]
    assert non_strict_model.faults.total() == 1


@pytest.mark.parametrize("route", ROUTES)
def test_nan_is_reported(route):
    model = create_invariant(route)
    with pytest.raises(InvarianceError, match="not finite"):
        model(ZERO, model.start(torch.tensor([[0.0, 0.0], [torch.nan, 0.0]])))


@pytest.mark.parametrize(
    ("construct", "key"),
    [
        (lambda f: Invariant(f, [], OutputLayer(f.output)), "specs"),
        (lambda f: Invariant(f, [Spec(wall_barrier, -1.0)], OutputLayer(f.output)), "positive"),
        (lambda f: Invariant(f, [Spec(wall_barrier, [1.0])], HiddenLayer(f.hidden)), "or 2"),
        (
            lambda f: Invariant(f, [wall_barrier], HiddenLayer(f.hidden))(ZERO, torch.zeros(1, 2)),
            "start",
        ),
        (lambda f: OutputLayer(f.output, columns=[16]), "columns"),
        (lambda f: OutputLayer(f), "Linear"),
    ],
)
def test_invalid_argument_error_names_parameter(construct, key):
    with pytest.raises(ValueError, match=key):
        construct(DriftField())


@pytest.mark.parametrize("route", ROUTES)
def test_weight_and_gain_gradients_match_finite_differences(route):
    model = create_invariant(
        route, [Spec(wall_barrier, 4.0, learn=(1.0, 20.0)), disc_barrier], backend="traced"
    )
    initial_states, times = torch.tensor([[0.9, 0.0], [0.1, 0.35]]), torch.linspace(0, 0.3, 7)

    def compute_loss():
        return model.trajectory(initial_states, times, method="midpoint").square().sum()

    compute_loss().backward()
    for name, parameter in model.named_parameters():
        direction = 1e-6 * torch.randn_like(parameter)
        values = []
        for shift in (1, -2, 1):
            parameter.data += shift * direction
            with torch.no_grad():
                values.append(compute_loss().item())
        directional_derivative = (parameter.grad * direction).sum().item()
        assert directional_derivative == pytest.approx(
            (values[0] - values[1]) / 2, rel=1e-4, abs=1e-13
        ), name
    assert model.barriers[0].logits.grad.any()


def test_training_through_qp_recovers_gain():
    initial_states, times = torch.tensor([[0.5, 0.0]]), torch.linspace(0, 0.6, 7)
    labels = integrate_model(
        create_invariant("output", [Spec(wall_barrier, 3.0)]), initial_states, 0.6, 6
    )
    model = create_invariant(
        "output", [Spec(wall_barrier, 1.5, learn=(1.0, 5.0))], backend="traced"
    )
    optimizer = torch.optim.Adam(model.barriers.parameters(), 0.15, betas=(0.5, 0.99))
    for _ in range(40):
        optimizer.zero_grad()
        (model.trajectory(initial_states, times, method="rk4") - labels).square().sum().backward()
        optimizer.step()
    assert model.barriers[0].gains.item() == pytest.approx(3.0, abs=0.3)


def test_adaptive_solver_unbatched_state_and_float32_are_supported():
    model = create_invariant("output", backend="traced").float()
    with torch.no_grad():
        states = odeint(
            model, torch.zeros(2).float(), torch.linspace(0, 3, 50).float(), atol=1e-6, rtol=1e-5
        )
    assert states.shape == (50, 2)
    assert -1e-4 < wall_barrier(states).min() < 0.01


def test_documentation_example_runs():
    page = (Path(__file__).parents[2] / "docs/invariance.md").read_text()
    exec(page.partition("```python")[2].partition("```")[0], namespace := {})
    assert -1e-6 < namespace["in_the_disc"](namespace["states"][-1]).min() < 0.1


def test_copied_model_uses_own_weights():
    model, x = create_invariant("output", backend="traced"), torch.zeros(1, 2)
    original_derivative = model(ZERO, x)
    model_copy = copy.deepcopy(model)
    model_copy.field.output.bias.data[1] -= 1.0
    assert torch.equal(model(ZERO, x), original_derivative)
    assert not torch.equal(model_copy(ZERO, x), original_derivative)


@pytest.mark.parametrize("backend", ["traced", "compiled"])
def test_fast_backends_match_eager_after_weight_updates(backend):
    if backend == "compiled" and not shutil.which("g++"):
        pytest.skip("needs a C++ compiler")
    eager, initial_states = create_invariant("output"), [[0.9, 0.0], [0.2, 0.35]]
    fast = Invariant(eager.field, [wall_barrier, disc_barrier], eager.route, backend=backend)
    for _ in range(2):
        assert torch.allclose(
            integrate_model(fast, initial_states, 0.2, 4),
            integrate_model(eager, initial_states, 0.2, 4),
            atol=1e-10,
        )
        eager.field.hidden.weight.data += 0.3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("backend", ["eager", "traced"])
@pytest.mark.parametrize("route", ROUTES)
def test_cuda_matches_cpu(route, backend):
    initial_states, times = torch.tensor([[0.9, 0.0], [0.1, 0.35]]), torch.linspace(0, 0.3, 7)
    results = []
    for device in ("cpu", "cuda"):
        model = create_invariant(route, backend=backend).to(device)
        states = model.trajectory(initial_states.to(device), times.to(device), method="rk4")
        states.sum().backward()
        results.append(
            torch.cat((states.flatten(), model.field.hidden.weight.grad.flatten())).cpu()
        )
    assert torch.allclose(*results, atol=1e-8)


def test_inactive_spec_does_not_loosen_tolerance_of_another():
    class SaturatedField(DriftField):
        def forward(self, t, x):
            return (super().forward(t, x) - 1).tanh() + 0.8

    field = SaturatedField().float()
    specs = [lambda x: 1 - x.square().sum(1), lambda x: 100**2 - x.square().sum(1)]
    model = Invariant(field, specs, OutputLayer(field.output))
    with pytest.raises(InvarianceError, match="not affine"):
        model.trajectory(torch.zeros(1, 2).float(), torch.linspace(0, 3, 61).float(), method="rk4")


def test_changed_spec_is_traced_again():
    field, wall_position = DriftField(), {"x": torch.tensor(2.0)}
    model = Invariant(
        field, [lambda x: wall_position["x"] - x[:, 0]], OutputLayer(field.output), backend="traced"
    )
    for wall_x in (2.0, 0.5):
        wall_position["x"] = torch.tensor(wall_x)
        states = model.trajectory(torch.zeros(1, 2), torch.linspace(0, 3, 61), method="rk4")
        assert wall_x - 0.1 < states[..., 0].max() <= wall_x + 1e-6
    with pytest.raises(ValueError, match="must be increasing"):
        model.trajectory(torch.zeros(1, 2), torch.tensor([1.0, 0.0]))
