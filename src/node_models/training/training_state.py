"""The unfinished checkpoint: the best weights so far, and the state required to resume training."""

import hashlib
import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from node_safety_controller.errors import InputError

from .checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from .loop import TrainingState
from .recipes import AnyRecipe

MIN_SAVE_INTERVAL = 2.0  # s


def to_arrays(tensors: dict[str, Tensor], prefix: str = "") -> dict[str, Any]:
    return {prefix + name: value.cpu().contiguous().numpy() for name, value in tensors.items()}


def _extract_tensors(arrays: Mapping[str, Any], prefix: str) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): torch.from_numpy(value)
        for name, value in arrays.items()
        if name.startswith(prefix)
    }


class ResumeFile:
    def __init__(self, output_path: Path, recipe: AnyRecipe, data: Iterable[Any] = ()) -> None:
        self.path, self._recipe = output_path.with_suffix(".unfinished.safetensors"), recipe
        digest = hashlib.sha256(recipe.model_dump_json().encode())
        for array in data:
            digest.update(np.ascontiguousarray(array).tobytes())
        self._digest = np.frombuffer(digest.digest(), np.uint8)
        self._last_save_time = -math.inf
        # whether the saved weights validate better than the untrained ones
        self.has_improved = True

    def read(self) -> TrainingState | None:
        """Return the saved state, if any. Raises InputError if its recipe or data differs."""
        if not self.path.exists():
            return None
        checkpoint = read_checkpoint(self.path)
        arrays = checkpoint.training_arrays
        if not np.array_equal(arrays.get("digest", ()), self._digest):
            raise InputError(
                f"{self.path}: was saved for a different recipe or different data; choose "
                "another file with --out, or add --overwrite to restart training"
            )
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        for key, value in _extract_tensors(arrays, "moments.").items():
            index, name = key.split(".")
            optimizer_state.setdefault(int(index), {})[name] = value
        return TrainingState(
            int(arrays["curve"][-1, 0]),
            arrays["first_loss"].item(),
            arrays["curve"].tolist(),
            _extract_tensors(checkpoint.weights, ""),
            _extract_tensors(arrays, "latest."),
            optimizer_state,
            torch.from_numpy(arrays["random"]),
            arrays["spike_epochs"].item() if "spike_epochs" in arrays else 0,
        )

    def save(self, state: TrainingState) -> None:
        is_finite = all(value.isfinite().all() for value in state.latest_weights.values())
        if (
            is_finite
            and state.rng_state is not None
            and time.monotonic() - self._last_save_time >= MIN_SAVE_INTERVAL
        ):
            arrays = {
                "digest": self._digest,
                "curve": np.array(state.curve),
                "first_loss": np.array([state.first_loss]),
                "spike_epochs": np.array([state.spike_epochs]),
                "random": state.rng_state.numpy(),
                **to_arrays(state.latest_weights, "latest."),
            }
            for index, moments in state.optimizer_state.items():
                arrays |= to_arrays(moments, f"moments.{index}.")
            recipe = self._recipe
            write_checkpoint(
                Checkpoint(
                    self.path, recipe.model, recipe.solver, to_arrays(state.best_weights), arrays
                )
            )
            self._last_save_time = time.monotonic()
            self.has_improved = min(state.curve, key=lambda entry: entry[2])[0] > 0
