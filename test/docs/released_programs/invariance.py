import torch
from torch import nn
from torchdiffeq import odeint
from node_models.invariance import Invariant, OutputLayer, Spec


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.output = nn.Linear(2, 32), nn.Linear(32, 2)

    def forward(self, t, x):
        return self.output(self.hidden(x).tanh()) + 1.0


def in_the_disc(x):  # (batch, 2) -> (batch,), or (batch, m) for m specs at once
    return 1.0 - x.square().sum(1)


field = Field()
model = Invariant(field, [Spec(in_the_disc, gain=5.0)], OutputLayer(field.output))
times = torch.linspace(0, 2, 41)
states = odeint(model, model.start(torch.zeros(8, 2)), times, method="rk4")  # (41, 8, 2)
