"""The `nsc train` subcommand."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from node_safety_controller.cli import add_topic_option
from node_safety_controller.errors import InputError

# Simulator-based trainers by model kind, which sim_bridge registers.
SIMULATION_TRAINERS: dict[str, Callable[..., Any]] = {}


def add_subcommands(subparsers: Any) -> None:
    parser = subparsers.add_parser("train", help="train a model and write a checkpoint")
    parser.add_argument(
        "recipe",
        metavar="RECIPE",
        help="recipe path or shipped recipe name; use target, base or series for your own data",
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="PATH",
        help="a bag, a CSV or NumPy file, or a directory of them",
    )
    add_topic_option(parser)
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto", type=str.lower)
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: RECIPE.safetensors")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace FILE, and discard saved progress from a different recipe or data",
    )
    parser.set_defaults(handler=_run_training, extra="models")


def _check_writable(path: Path, overwrite: bool) -> None:
    """Raise InputError if `path` cannot be written, so that training fails before it starts."""
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(
            f"{path}: already exists; choose another file with --out, or add --overwrite"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent}: is not writable; choose another --out")


@contextmanager
def _enable_resume(
    args: argparse.Namespace, recipe: Any, data: Any = ()
) -> Iterator[dict[str, Any]]:
    """Yield the `run_training_loop` options that save progress and resume from saved progress."""
    from .training.training_state import ResumeFile

    resume_file, resume_state = ResumeFile(args.out, recipe, data), None
    try:
        resume_state = resume_file.read()
    except InputError:
        if not args.overwrite:
            raise
    if resume_state:
        print(f"resuming {resume_file.path} at epoch {resume_state.epoch}", file=sys.stderr)
    try:
        yield {
            "resume_state": resume_state,
            "on_validation": resume_file.save,
            "show_progress": True,
        }
    except InputError as error:
        if not resume_file.has_improved:
            resume_file.path.unlink()
        checkpoint_hint = (
            f". The last valid checkpoint is {resume_file.path}" * resume_file.path.exists()
        )
        raise InputError(f"{args.recipe}: {error}{checkpoint_hint}") from None
    except KeyboardInterrupt:
        print("interrupted; run the same command to resume", file=sys.stderr)
        raise
    resume_file.path.unlink(missing_ok=True)


def _write_model(args: argparse.Namespace, recipe: Any, model: Any) -> None:
    from .training.checkpoint import Checkpoint, write_checkpoint
    from .training.training_state import to_arrays

    write_checkpoint(
        Checkpoint(args.out, recipe.model, recipe.solver, to_arrays(model.state_dict()))
    )


def _load_recording(args: argparse.Namespace, recipe: Any) -> Any:
    from node_safety_controller.config.validation import validate_settings

    from .data.loader import generate_data, read_data
    from .forecaster.settings import Topics

    if not args.data:
        if not recipe.generate:
            raise InputError(f"{args.recipe}: requires a recording; add --data PATH")
        return generate_data(recipe.generate, recipe.seed)
    topic_names = recipe.data.topics.model_dump() | dict(args.topic)
    data_options = recipe.data.model_copy(
        update={"topics": validate_settings(Topics, topic_names, "--topic")}
    )
    recording = read_data(args.data, recipe.model_copy(update={"data": data_options}))
    for note in recording.notes:
        print(note, file=sys.stderr)
    return recording


def _prepare_device(args: argparse.Namespace) -> Any:
    import torch

    from .ode.devices import select_device

    torch.set_num_threads(1)  # the matrices are too small to benefit from threads
    return select_device(args.device)


def _run_forecaster_training(args: argparse.Namespace, recipe: Any) -> float:
    plot_path = args.out.with_name(f"{args.out.name.removesuffix('.safetensors')}.png")
    _check_writable(plot_path, args.overwrite)
    recording, device = _load_recording(args, recipe), _prepare_device(args)

    from .forecaster.plots import describe_training, plot_training
    from .forecaster.training import prepare_training_data, train_forecaster

    try:
        training_data = prepare_training_data(recipe, recording)
    except InputError as error:
        raise InputError(f"{args.data or args.recipe}: {error}") from None
    samples = (array for run in recording.runs for array in run[:2])
    with _enable_resume(
        args, training_data.recipe, (*samples, training_data.training.inputs)
    ) as options:
        result = train_forecaster(training_data, device, **options)
        _write_model(args, training_data.recipe, result.model)
    plot_training(result, plot_path)
    print(f"{describe_training(result)}\nwrote {plot_path}")
    return result.training_state.best_loss


def _run_chaser_training(args: argparse.Namespace, recipe: Any) -> float:
    from .chaser.training import train_chaser

    device = _prepare_device(args)
    with _enable_resume(args, recipe) as options:
        model, loss = train_chaser(recipe, device, **options)
        _write_model(args, recipe, model)
    return loss


def _run_driver_training(args: argparse.Namespace, recipe: Any) -> float:
    from node_safety_controller.config.file_loader import RECIPE, locate_file

    device = _prepare_device(args)
    try:
        model, loss = SIMULATION_TRAINERS["driver"](
            recipe, locate_file(args.recipe, RECIPE).parent, device
        )
    except InputError as error:
        raise InputError(f"{args.recipe}: {error}") from None
    _write_model(args, recipe, model)
    return float(loss)


def _run_training(args: argparse.Namespace) -> int:
    from .training.recipes import load_recipe

    recipe, start_time = load_recipe(args.recipe), time.monotonic()
    if (args.data or args.topic) and recipe.model.kind != "forecaster":
        raise InputError(
            f"{args.recipe}: a {recipe.model.kind} generates its own data and takes no --data or "
            "--topic; use the recipe target (target motion), base (robot dynamics) or series "
            "(any other time series)"
        )
    args.out = args.out or Path(f"{Path(args.recipe).stem}.safetensors")
    is_in_data_path = args.data and args.out.resolve().is_relative_to(args.data.resolve())
    if is_in_data_path and args.out.exists() and args.out.suffix != ".safetensors":
        raise InputError(
            f"{args.out}: would overwrite the --data input; choose another file with --out"
        )
    _check_writable(args.out, args.overwrite)
    trainer = {
        "chaser": _run_chaser_training,
        "driver": _run_driver_training,
        "forecaster": _run_forecaster_training,
    }[recipe.model.kind]
    loss, elapsed_time = trainer(args, recipe), time.monotonic() - start_time
    print(
        f"wrote {args.out}: loss {loss:.2e} after {elapsed_time:.0f} s on {_prepare_device(args)}"
    )
    return 0
