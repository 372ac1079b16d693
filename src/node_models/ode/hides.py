"""HiDeS: a neural ODE over a state and its derivatives, all of which are supervised.

Li et al., "HiDeS: a higher-order-derivative-supervised neural ordinary differential equation for
multi-robot systems and opinion dynamics", Frontiers in Neurorobotics, 2024.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

ACTIVATIONS = {"tanh": nn.Tanh, "silu": nn.SiLU, "elu": nn.ELU}


def create_mlp(widths: Sequence[int], activation: str, zero_output: bool = False) -> nn.Sequential:
    """Create an MLP with no output activation. With `zero_output`, its output starts at zero."""
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), ACTIVATIONS[activation]()]
    if zero_output:
        for parameter in layers[-2].parameters():
            nn.init.zeros_(parameter)
    return nn.Sequential(*layers[:-1])


class HiDeS(nn.Module):
    """The vector field of HiDeS-c, for a state [x, x', ..., x^(c-1)] of shape (..., c, dim).

    If `chained`, the network outputs only x^(c) and the other blocks shift up, so the state's
    velocity equals dx/dt. Otherwise it outputs every block, as in the paper's equation 1. `scale`
    is the typical magnitude of x, x', ..., x^(c). `sees_position=False` makes the field translation
    invariant.

    Order 1 is the plain neural ODE, and order 2 has SONODE's field. `heavy_ball` makes that x'' =
    f(x) - damping x'. The `context` of `forward` is the modulators followed by the inputs.
    """

    input_scale: Tensor
    output_scale: Tensor

    def __init__(
        self,
        order: int,
        dim: int,
        hidden: Sequence[int] = (64, 64),
        *,
        chained: bool = True,
        scale: Sequence[float] | None = None,
        sees_position: bool = True,
        heavy_ball: bool = False,
        modulators: int = 0,
        inputs: int = 0,
        activation: str = "tanh",
    ) -> None:
        super().__init__()
        if heavy_ball and (order != 2 or not chained):
            raise ValueError(
                f"heavy_ball: requires order=2 and chained=True; got {order=}, {chained=}"
            )
        self.learned = 1 if chained else order  # number of learned blocks of the derivative
        self.modulators = modulators
        magnitudes = torch.ones(order + 1) if scale is None else torch.tensor(scale).float()
        input_scale = 1.0 / magnitudes[:-1]
        input_scale[0] *= sees_position
        input_scale[1:] *= not heavy_ball
        self.register_buffer("input_scale", input_scale[:, None])
        self.register_buffer("output_scale", magnitudes[-self.learned :, None].clone())
        # No tanh on the output: it would cap the speed. The linear path extrapolates past the data.
        # Both outputs are initialized to zero, so that the first long rollouts stay bounded.
        input_size, output_size = order * dim + modulators + inputs, self.learned * dim
        self.network = create_mlp((input_size, *hidden, output_size), activation, zero_output=True)
        self.linear = nn.Linear(input_size + modulators * order * dim, output_size, bias=False)
        nn.init.zeros_(self.linear.weight)
        self.damping = nn.Parameter(torch.tensor(-3.0)) if heavy_ball else None  # as a logit

    def forward(self, t: Tensor | None, state: Tensor, context: Tensor | None = None) -> Tensor:
        network_input = linear_input = scaled_state = (state * self.input_scale).flatten(-2)
        if context is not None:
            network_input = linear_input = torch.cat((scaled_state, context), dim=-1)
            if self.modulators:  # modulators also scale the linear path's gains, like a stiffness
                products = scaled_state[..., None] * context[..., None, : self.modulators]
                linear_input = torch.cat((network_input, products.flatten(-2)), dim=-1)
        learned_blocks = (self.network(network_input) + self.linear(linear_input)).unflatten(
            -1, (self.learned, -1)
        )
        learned_blocks = learned_blocks * self.output_scale
        shifted_blocks = state[..., self.learned :, :]
        if self.damping is not None:
            learned_blocks = learned_blocks - self.damping.sigmoid() * shifted_blocks
        return torch.cat((shifted_blocks, learned_blocks), dim=-2)
