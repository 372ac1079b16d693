import torch
from node_models import HiDeS, integrate

field = HiDeS(order=3, dim=2)  # a torchdiffeq vector field
states = integrate(field, torch.zeros(8, 3, 2), step=0.1, steps=20)  # (21, 8, 3, 2)
