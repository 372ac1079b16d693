"""Checkpoints: safetensors files whose metadata holds the architecture and the solver.

Reading a checkpoint executes no code from the file and does not require torch.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from node_safety_controller.config.file_loader import POLICY, locate_file
from node_safety_controller.config.parameters import Robot
from node_safety_controller.config.validation import validate_settings
from node_safety_controller.errors import InputError

from ..forecaster.settings import ForecasterArchitecture
from ..settings import ChaserArchitecture, DriverArchitecture, Solver
from .recipes import AnyArchitecture, get_model_kind

FORMAT_VERSION = "1"
MAX_BYTES = 500_000_000
TRAINING_KEY_PREFIX = "training."  # of the arrays that are only needed to resume training
CHECKPOINT_FIX = "copy it again, or rebuild it with `nsc train`"


class Checkpoint(NamedTuple):
    path: Path
    architecture: AnyArchitecture
    solver: Solver
    weights: dict[str, NDArray[Any]]
    training_arrays: Mapping[str, NDArray[Any]] = MappingProxyType({})

    @property
    def is_driver(self) -> bool:
        return isinstance(self.architecture, DriverArchitecture)

    def get_chaser_architecture(self) -> ChaserArchitecture | ForecasterArchitecture:
        if isinstance(self.architecture, DriverArchitecture):
            raise InputError(
                f"{self.path}: is a driver, which cannot chase a target; specify a chaser "
                "checkpoint"
            )
        if getattr(self.architecture, "role", "") == "series":
            raise InputError(
                f"{self.path}: model.role: is series, which outputs no command; train with the "
                "recipe target or base, or load the checkpoint in Python with load_forecaster"
            )
        return self.architecture

    def get_driver_architecture(self, robot: Robot) -> DriverArchitecture:
        if not isinstance(self.architecture, DriverArchitecture):
            raise InputError(
                f"{self.path}: is a {self.architecture.kind}, which cannot follow a path; "
                "specify a driver checkpoint"
            )
        self.architecture.check_compatibility(robot, self.path)
        return self.architecture


def read_checkpoint(name: str | Path, base_directory: Path = Path()) -> Checkpoint:
    """Read a checkpoint from a path or a shipped policy's name. Raises InputError."""
    path = locate_file(name, POLICY, base_directory)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path}: truncated, or not safetensors ({error}); {CHECKPOINT_FIX}"
        ) from None
    version = metadata.get("format_version")
    if version != FORMAT_VERSION:
        fix = "upgrade this package" if version else "make checkpoints with `nsc train`"
        raise InputError(
            f"{path}: format_version: is {version!r}, but only {FORMAT_VERSION} is supported; {fix}"
        )
    try:
        architecture_fields = json.loads(metadata["architecture"])
        solver = {"method": metadata["solver"], "step": metadata["step"]}
    except (KeyError, ValueError, RecursionError):
        raise InputError(
            f"{path}: lacks its architecture, solver or step metadata; {CHECKPOINT_FIX}"
        ) from None
    training_arrays = {
        key.removeprefix(TRAINING_KEY_PREFIX): weights.pop(key)
        for key in [*weights]
        if key.startswith(TRAINING_KEY_PREFIX)
    }
    for key, values in weights.items():
        if not np.isfinite(values).all():
            raise InputError(f"{path}: {key}: contains NaN or infinity; {CHECKPOINT_FIX}")
    architecture_type = get_model_kind(architecture_fields, path, "architecture").architecture
    architecture = validate_settings(
        architecture_type, architecture_fields, path, ("architecture",)
    )
    return Checkpoint(
        path, architecture, validate_settings(Solver, solver, path), weights, training_arrays
    )


def write_checkpoint(checkpoint: Checkpoint) -> None:
    """Write `checkpoint` atomically, through a temporary file in the same directory."""
    metadata = {
        "format_version": FORMAT_VERSION,
        "architecture": checkpoint.architecture.model_dump_json(),
        "solver": checkpoint.solver.method,
        "step": repr(checkpoint.solver.step),
    }
    temporary_path = checkpoint.path.with_name(f".{checkpoint.path.name}.partial")
    training_arrays = {
        TRAINING_KEY_PREFIX + name: value for name, value in checkpoint.training_arrays.items()
    }
    temporary_path.write_bytes(save(checkpoint.weights | training_arrays, metadata))
    temporary_path.replace(checkpoint.path)
