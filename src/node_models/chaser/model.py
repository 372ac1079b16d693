"""The chaser's ODE: the target's motion, and the decay of one robot's slot error."""

import torch
from torch import Tensor, nn

from ..ode.hides import HiDeS
from ..settings import ChaserArchitecture

TARGET, ERROR = slice(0, 2), slice(2, 4)  # columns of the state


class Chaser(nn.Module):
    """Two HiDeS fields over one state of shape (robots, order, 4), whose rows share the weights.

    The fields are decoupled, so a blocked robot cannot affect the target's predicted path.
    """

    def __init__(self, architecture: ChaserArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        order, hidden, chained = architecture.order, architecture.hidden, architecture.chained
        self.target_scale = [2.0 * 0.5**k for k in range(order + 1)]
        self.error_scale = [1.0, *(4.0**k for k in range(order))]
        self.target = HiDeS(
            order, 2, hidden, chained=chained, scale=self.target_scale, sees_position=False
        )
        self.pursuit = HiDeS(order, 2, hidden, chained=chained, scale=self.error_scale)

    def forward(self, t: Tensor, state: Tensor) -> Tensor:
        return torch.cat(
            (self.target(t, state[..., TARGET]), self.pursuit(t, state[..., ERROR])), dim=-1
        )

    @property
    def has_velocity_state(self) -> bool:
        """Whether the state's second block is the derivative of its first."""
        return self.architecture.chained and self.architecture.order > 1

    def compute_velocity(self, state: Tensor) -> Tensor:
        """Return each robot's velocity in the world frame: d(target + error)/dt."""
        if self.has_velocity_state:
            derivative = state[..., 1, :]
        else:
            derivative = self(state.new_zeros(()), state)[..., 0, :]
        return derivative[..., TARGET] + derivative[..., ERROR]
