"""The training loop: stages of Adam with a cosine schedule, which can be resumed exactly."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from node_safety_controller.errors import InputError

from ..settings import Stage

VALIDATION_COUNT = 40  # validations over the whole training
# multiple of the stage's first loss, and the epochs for which the loss may exceed it
DIVERGENCE_FACTOR, MAX_SPIKE_EPOCHS = 1e3, 30


class DivergenceError(InputError):
    """The loss or its gradient is not finite, or the loss stays far above its first value."""


@dataclass
class TrainingState:
    """The state required to resume training."""

    epoch: int = 0
    first_loss: float = math.inf  # of the current stage
    curve: list[list[float]] = field(default_factory=list)  # epoch, training and validation loss
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # with the lowest validation loss
    latest_weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer_state: dict[int, dict[str, Tensor]] = field(default_factory=dict)  # Adam's moments
    rng_state: Tensor | None = None  # of torch's generator
    spike_epochs: int = 0  # consecutive epochs in which the loss exceeded the divergence limit

    @property
    def best_loss(self) -> float:
        return min((entry[2] for entry in self.curve), default=math.inf)


def _copy_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}


def run_training_loop(
    model: nn.Module,
    stages: Sequence[Stage],
    compute_loss: Callable[[Stage], Tensor],
    *,
    validate: Callable[[], float] | None = None,
    parts: Sequence[nn.Module] = (),
    max_gradient_norm: float | None = 1.0,
    create_optimizer: Callable[[Iterator[nn.Parameter]], torch.optim.Optimizer] = torch.optim.Adam,
    resume_state: TrainingState | None = None,
    on_validation: Callable[[TrainingState], Any] | None = None,
    show_progress: bool = False,
) -> TrainingState:
    """Train `model` in place. An epoch is one batch, drawn by `compute_loss` from torch's RNG.

    The model ends with the weights of the lowest validation loss, or the latest weights without
    `validate`. The gradient of each module in `parts` is clipped separately, unless
    `max_gradient_norm` is None. `on_validation` is called after each validation. Raises
    DivergenceError.
    """
    state, total_epochs = resume_state or TrainingState(), sum(stage.epochs for stage in stages)
    if state.rng_state is not None:
        model.load_state_dict(state.latest_weights)
        torch.set_rng_state(state.rng_state)
    elif validate:  # the untrained model is the baseline for the best weights
        with torch.no_grad():
            state.best_weights, state.curve = _copy_weights(model), [[0, math.nan, validate()]]

    def record_validation(losses: list[float], optimizer: Any) -> None:
        loss = sum(losses) / len(losses)
        with torch.no_grad():
            validation_loss = validate() if validate else loss
        validation_loss = validation_loss if math.isfinite(validation_loss) else math.inf
        state.latest_weights, state.rng_state = _copy_weights(model), torch.get_rng_state()
        state.optimizer_state = optimizer.state_dict()["state"]
        if not validate or validation_loss <= state.best_loss:
            state.best_weights = state.latest_weights
        state.curve.append([state.epoch, loss, validation_loss])
        progress_bar.set_postfix(
            loss=f"{loss:.2e}", **({"validation": f"{validation_loss:.2e}"} if validate else {})
        )
        if on_validation:
            on_validation(state)

    end_epoch, losses = 0, []
    with tqdm(
        desc="training",
        unit="epoch",
        total=total_epochs,
        initial=state.epoch,
        disable=not show_progress,
        mininterval=1,
    ) as progress_bar:
        for stage_index, stage in enumerate(stages):
            start_epoch, end_epoch = end_epoch, end_epoch + stage.epochs
            optimizer = create_optimizer(model.parameters())
            if start_epoch < state.epoch < end_epoch:
                optimizer.load_state_dict(optimizer.state_dict() | {"state": state.optimizer_state})
            while state.epoch < end_epoch:
                stage_fraction = (state.epoch - start_epoch) / stage.epochs
                learning_rate = (
                    stage.learning_rate * (1.0 + math.cos(math.pi * stage_fraction)) / 2.0
                )
                optimizer.param_groups[0]["lr"] = learning_rate
                optimizer.zero_grad()
                (loss := compute_loss(stage)).backward()
                gradient_norms = [
                    nn.utils.clip_grad_norm_(module.parameters(), max_gradient_norm)
                    for module in parts or [model]
                    if max_gradient_norm is not None
                ]
                losses.append(loss.item())
                if state.epoch == start_epoch:
                    state.first_loss = losses[-1]
                state.spike_epochs = (
                    0
                    if losses[-1] < DIVERGENCE_FACTOR * (state.first_loss + 0.01)
                    else state.spike_epochs + 1
                )
                is_finite = math.isfinite(losses[-1] + sum(gradient_norms))
                if not is_finite or state.spike_epochs >= min(
                    MAX_SPIKE_EPOCHS, total_epochs - state.epoch
                ):
                    raise DivergenceError(
                        f"stages.{stage_index}: training diverged at epoch {state.epoch + 1}; "
                        f"reduce the stage's learning_rate ({stage.learning_rate:g}) or steps "
                        f"({stage.steps})"
                    )
                optimizer.step()
                state.epoch += 1
                progress_bar.update()
                if (
                    state.epoch % math.ceil(total_epochs / VALIDATION_COUNT) == 0
                    or state.epoch == total_epochs
                ):
                    record_validation(losses, optimizer)
                    losses = []
    model.load_state_dict(state.best_weights)
    return state
