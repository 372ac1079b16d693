import numpy as np
import torch
from node_models import Iteration

log = 0.8 ** np.arange(10.0)[:, None]  # at 10 Hz
layer = Iteration.fit(log[:-1], log[1:])  # affine; warps=2 makes φ a network
print(layer(torch.ones(1, dtype=torch.float64), 0.2))  # one tick at 50 Hz: 0.8 ** 0.2
