"""Training and rollout functions of the invariance experiments."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torchdiffeq import odeint

from node_models.invariance import Invariant

GRID_REFINEMENT = 10  # integration steps per sample when h is evaluated
GAIN_RANGE = (10.0, 50.0)  # bounds on learned gains


class Network(nn.Module):
    """The vector field x' = scale * MLP(features(x)), with tanh activations."""

    def __init__(
        self, *widths: int, features: Callable[[Tensor], Tensor] = lambda x: x, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.features, self.scale = features, scale

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        z = self.features(x)
        for layer in self.layers[:-1]:
            z = layer(z).tanh()
        return self.scale * self.layers[-1](z)

    def reset_weights(self, seed: int) -> None:
        """Reinitialize the weights in place, so that one compiled wrapper serves every seed."""
        torch.manual_seed(seed)
        for layer in self.layers:
            layer.reset_parameters()


def roll_out_model(
    model: nn.Module, initial_states: Tensor, dt: float, sample_count: int, refinement: int = 1
) -> Tensor:
    """Integrate by RK4 with step `dt / refinement`; return states of shape (time, batch, n)."""
    times = torch.arange((sample_count - 1) * refinement + 1) * (dt / refinement)
    if isinstance(model, Invariant):
        return model.trajectory(initial_states, times, method="rk4")
    return odeint(model, initial_states, times, method="rk4")


def cut_windows(trajectories: list[Tensor], length: int, stride: int = 1) -> Tensor:
    """Return the sliding windows of all `trajectories`, with shape (length, window_count, n)."""
    windows = [
        trajectory.unfold(0, length, stride)
        for trajectory in trajectories
        if len(trajectory) >= length
    ]
    return torch.cat(windows).permute(2, 0, 1)


def fit_model(
    model: nn.Module,
    windows: Tensor,
    dt: float,
    iteration_count: int,
    learning_rate: float,
    seed: int,
    *,
    batch_size: int = 20,
    refinement: int = 1,
) -> None:
    """Minimize the mean absolute error with RMSprop. Equal seeds give all models equal batches."""
    generator = torch.Generator().manual_seed(seed)
    gains = [p for name, p in model.named_parameters() if name.endswith("logits")]
    weights = [p for name, p in model.named_parameters() if not name.endswith("logits")]
    optimizer = torch.optim.RMSprop(
        [{"params": weights}, {"params": gains, "lr": 0.03}], learning_rate
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, iteration_count)
    for _ in range(iteration_count):
        batch = windows[:, torch.randint(windows.shape[1], (batch_size,), generator=generator)]
        loss = (
            (roll_out_model(model, batch[0], dt, len(batch), refinement)[::refinement] - batch)
            .abs()
            .mean()
        )
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        optimizer.step()
        schedule.step()


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}
