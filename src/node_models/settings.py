"""Architectures and recipes. Avoids importing torch, so validation is fast."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from node_safety_controller.array_types import Array
from node_safety_controller.config.parameters import (
    Robot,
)
from node_safety_controller.config.validation import (
    AnyCase,
    Integer,
    NonNegative,
    Number,
    Positive,
    Settings,
)
from node_safety_controller.errors import InputError

Count = Annotated[Integer, Field(ge=1, le=100_000)]
Seed = Annotated[Integer, Field(ge=0, lt=2**63)]
Batch = Annotated[Integer, Field(ge=1, le=4096)]
Device = Annotated[Literal["auto", "cpu", "cuda"], AnyCase]


Widths = Annotated[
    tuple[Annotated[Integer, Field(ge=1, le=2048)], ...], Field(min_length=1, max_length=8)
]
Distance = Annotated[Number, Field(ge=0.05, le=15)]
Gain = Annotated[Number, Field(gt=0, le=20)]


class ChaserArchitecture(Settings):
    kind: Annotated[Literal["chaser"], AnyCase] = "chaser"
    order: Annotated[Integer, Field(ge=1, le=8)] = 3
    hidden: Widths = (64, 64)
    chained: bool = True  # learn only the highest derivative; each block integrates the next
    reach: Positive = 6.0  # m; maximum slot error in training and at the network input


class DriverArchitecture(Settings):
    kind: Annotated[Literal["driver"], AnyCase]
    kinematics: Annotated[Literal["differential", "ackermann"], AnyCase]
    sectors: Annotated[Integer, Field(ge=8, le=360)] = 72  # per full revolution
    reach: Distance = 4.0  # m; maximum range at the network input
    # arc lengths in m of the lookahead points at the network input
    look_ahead: Annotated[tuple[Distance, ...], Field(min_length=1, max_length=16)] = (0.5, 1, 2)
    encoder: Widths = (128, 128)
    features: Annotated[Integer, Field(ge=1, le=256)] = 16  # encoder outputs appended to I
    hidden: Widths = (16,)  # of the network that outputs f and G
    gains: tuple[Gain, Gain] = (4.0, 4.0)  # 1/s, of the barrier on each point

    @property
    def observation_size(self) -> int:
        return self.sectors + 2 * len(self.look_ahead) + 1  # + 1 for the requested speed

    def check_compatibility(self, robot: Robot, origin: object) -> None:
        if (self.kinematics == "ackermann") != (robot.kinematics == "ackermann"):
            raise InputError(
                f"{origin}: kinematics: is {self.kinematics}, but robot.kinematics is "
                f"{robot.kinematics}; use a driver trained for the robot's kinematics"
            )


class Solver(Settings):
    method: Annotated[Literal["euler", "midpoint", "rk4"], AnyCase] = "rk4"
    step: Annotated[Number, Field(ge=0.001, le=1)] = 0.1  # s


class TargetPath(Settings):
    """The target trajectory x = speed t, y = amplitude sin(frequency t + phase)."""

    speed: Number = 0.5
    amplitude: Number = 2.0
    frequency: NonNegative = 0.5
    phase: Number = 2.0

    def get_position(self, t: ArrayLike) -> Array:
        t = np.asarray(t)
        y = self.amplitude * np.sin(self.frequency * t + self.phase)
        return np.stack((self.speed * t, y), axis=-1)


def validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(
            f"lower bound {bounds[0]:g} exceeds upper bound {bounds[1]:g}; write the range as "
            "[min, max]"
        )
    return bounds


def _expand_to_range(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


NumberOrRange = Annotated[
    tuple[Number, Number], BeforeValidator(_expand_to_range), AfterValidator(validate_range)
]


class TargetPaths(Settings):
    """A distribution of TargetPath: each field is a constant or a range to sample uniformly."""

    speed: NumberOrRange = _expand_to_range(TargetPath().speed)
    amplitude: NumberOrRange = _expand_to_range(TargetPath().amplitude)
    frequency: NumberOrRange = _expand_to_range(TargetPath().frequency)
    phase: NumberOrRange = _expand_to_range(TargetPath().phase)

    @model_validator(mode="after")
    def _validate_frequency(self) -> Self:
        if self.frequency[0] < 0:
            raise ValueError(f"frequency must be at least 0; got {self.frequency[0]:g}")
        return self

    def sample_path(self, rng: np.random.Generator) -> TargetPath:
        return TargetPath(
            **{key: rng.uniform(*getattr(self, key)) for key in TargetPath.model_fields}
        )


class Expert(Settings):
    """The pursuit law that labels the data."""

    gain: Positive = 1.0  # 1/s; closing speed per meter of error, near the slot
    closing_speed: Positive = 1.0  # m/s, far from the slot
    bandwidth: Positive = 6.0  # rad/s, of velocity tracking


class Stage(Settings):
    epochs: Count
    steps: Annotated[Integer, Field(ge=1, le=2000)]  # solver steps in one trajectory
    learning_rate: Positive


Stages = Annotated[tuple[Stage, ...], Field(min_length=1, max_length=100)]


class ChaserRecipe(Settings):
    model: ChaserArchitecture = ChaserArchitecture()
    solver: Solver = Solver()
    target: TargetPath = TargetPath()
    expert: Expert = Expert()
    stages: Stages
    batch: Batch = 128
    late_power: NonNegative = 4.0  # p of the loss weights (k / K)^p
    max_energy: Positive | None = None  # limit on one robot's sum of v^2 over 200 steps
    seed: Seed = 0


class DaggerRound(Settings):
    """One DAgger iteration: roll out, label with the expert, and train on all data so far."""

    episodes: Annotated[Integer, Field(ge=1, le=2000)]
    expert_share: Annotated[Number, Field(ge=0, le=1)] = (
        0.0  # fraction of time that the expert drives
    )
    updates: Count = 4000
    learning_rate: Positive = 0.002


class DriverRecipe(Settings):
    model: DriverArchitecture
    solver: Solver = Solver(method="euler", step=0.025)
    scenario: str  # provides the simulator and the expert that generate the data
    rounds: Annotated[tuple[DaggerRound, ...], Field(min_length=1, max_length=20)]
    # m; upper bound of the noise level that is sampled per episode
    range_noise: Annotated[Number, Field(ge=0, le=1)] = 0.05
    bandwidth: Gain = 10.0  # rad/s, at which the control tracks the expert's
    batch: Batch = 256
    seed: Seed = 0
