"""Loading of a checkpoint's weights into a model."""

import torch
from torch import nn

from node_safety_controller.errors import InputError

from ..ode.devices import select_device
from ..ode.hides import HiDeS
from ..ode.native.export import is_exportable
from .checkpoint import CHECKPOINT_FIX, Checkpoint


def load_weights[M: nn.Module](model: M, checkpoint: Checkpoint, device: str) -> M:
    """Load `checkpoint` into `model`, and return it on `device` in eval mode. Raises InputError."""
    try:
        model.load_state_dict(
            {name: torch.from_numpy(array) for name, array in checkpoint.weights.items()}
        )
    except RuntimeError:
        raise InputError(
            f"{checkpoint.path}: architecture: does not fit the weights; {CHECKPOINT_FIX}"
        ) from None
    fields = [module for module in model.modules() if isinstance(module, HiDeS)]
    if device == "auto" and fields and all(map(is_exportable, fields)):
        device = "cpu"  # a native step takes less time than a GPU kernel launch
    return model.to(select_device(device)).eval()
