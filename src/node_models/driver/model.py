"""The driver's ODE, u' = f(u) + G(u) I, where u is the speed and the yaw rate or steering angle."""

import torch
from torch import Tensor, nn

from ..ode.hides import create_mlp
from ..settings import DriverArchitecture

RATE_SCALE = 10.0  # 1/s; typical ratio of u' to u


class Driver(nn.Module):
    """The driver's field. I is an observation and its learned features; one MLP outputs f and G."""

    scale: Tensor  # maximum controls of the robot used in training

    def __init__(self, architecture: DriverArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        observation_size, feature_count = architecture.observation_size, architecture.features
        self.register_buffer("scale", torch.ones(2))
        self.encoder = create_mlp((observation_size, *architecture.encoder, feature_count), "silu")
        self.inputs = observation_size + feature_count
        self.network = create_mlp((2, *architecture.hidden, 2 * (1 + self.inputs)), "tanh")

    def encode_observation(self, observation: Tensor) -> Tensor:
        return torch.cat((observation, self.encoder(observation)), dim=-1)

    def compute_affine_terms(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Return f (..., 2) and G (..., 2, inputs), in units of RATE_SCALE * scale."""
        normalized_u = u / self.scale
        terms = self.network(normalized_u).unflatten(-1, (2, -1))
        return terms[..., 0] - normalized_u, terms[..., 1:] * self.inputs**-0.5

    def forward(self, t: Tensor, u: Tensor, signal: Tensor) -> Tensor:
        f, g = self.compute_affine_terms(u)
        return RATE_SCALE * self.scale * (f + (g * signal[..., None, :]).sum(-1))
