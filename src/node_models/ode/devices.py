"""Device selection for the parameter `device: auto | cpu | cuda`."""

import torch

from node_safety_controller.errors import InputError


def select_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    elif name == "cuda" and not torch.cuda.is_available():
        raise InputError("device: is cuda, but no CUDA GPU is available; use cpu or auto")
    return torch.device(name)
