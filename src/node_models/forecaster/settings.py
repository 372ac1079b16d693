"""Forecaster architecture and recipe. Durations are in solver steps unless stated otherwise."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from node_safety_controller.config.validation import (
    AnyCase,
    Integer,
    NonNegative,
    Number,
    Positive,
    Settings,
)

from ..settings import Batch, Count, NumberOrRange, Seed, Solver, Stages, TargetPaths, Widths

MAX_COLUMNS, MAX_WEIGHTS = 1024, 50_000_000
Size = Annotated[Integer, Field(ge=0, le=64)]
Length = Annotated[Integer, Field(ge=0, le=500)]
Names = Annotated[tuple[str, ...], Field(max_length=MAX_COLUMNS)]
Seconds = Annotated[Number, Field(ge=0, le=2000)]


class ForecasterArchitecture(Settings):
    kind: Annotated[Literal["forecaster"], AnyCase] = "forecaster"
    role: Annotated[Literal["series", "target", "base"], AnyCase] = "series"
    order: Annotated[Integer, Field(ge=1, le=4)] = 2
    form: Annotated[Literal["chained", "free", "heavy_ball", "iterated"], AnyCase] = "chained"
    hidden: Widths = (64, 64)
    activation: Annotated[Literal["silu", "tanh", "elu"], AnyCase] = "tanh"
    warps: Size = 0  # of an iterated map; 0 makes the map affine
    sees_position: bool = True
    latent: Size = 0  # latent block size; with 0, the state is the columns and their derivatives
    dynamics_modulators: Size = 0  # inputs to the vector field
    static_modulators: Size = 0  # inputs to the decoder
    recent: Length = 0  # samples that the initial-state encoder uses; 0 disables the encoder
    window: Length = 10  # samples per estimate of the dynamics modulators
    history: Length = 10  # samples over which modulators are averaged
    lags: Annotated[Integer, Field(ge=0, le=50)] = 0  # past inputs passed to the vector field
    # Training infers any of the following that the recipe omits.
    columns: Names = ()
    inputs: Names | None = None
    smoothing: Seconds | None = None  # s, half-width of the derivative fit
    gap: Annotated[Seconds, Field(gt=0)] | None = None  # s without a sample that ends a run
    horizon: Annotated[Integer, Field(ge=1, le=2000)] | None = None  # validation horizon

    @property
    def block_count(self) -> int:
        """The number of observed blocks x, x', ..."""
        return 1 if self.latent else self.order

    @property
    def min_history_length(self) -> int:
        """The minimum number of samples for a forecast."""
        return max(self.recent, self.window * bool(self.dynamics_modulators), self.lags + 1)

    @property
    def history_length(self) -> int:
        """The number of samples that a forecast uses."""
        has_modulators = self.dynamics_modulators or self.static_modulators
        return max(self.min_history_length, self.history * bool(has_modulators))

    @property
    def stride(self) -> int:
        """The number of samples between window starts."""
        return max(self.window // 4, 1)

    @property
    def window_count(self) -> int:
        return max(self.history_length - self.window, 0) // self.stride + 1

    @property
    def approximate_weight_count(self) -> int:
        """The estimated weight count, used to reject an oversized model before it is built."""
        state_size = self.order * (self.latent or len(self.columns))
        sample_size = self.block_count * len(self.columns) + len(self.inputs or ())
        history_size = (
            self.recent + self.window * bool(self.dynamics_modulators) + self.lags
        ) * sample_size
        linear_weight_count = (
            (1 + self.dynamics_modulators + self.warps)
            * state_size
            * (state_size + 3 * max(self.hidden))
        )
        return (
            history_size * self.hidden[0]
            + linear_weight_count
            + 5 * sum(fan_in * fan_out for fan_in, fan_out in pairwise(self.hidden))
        )

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        is_iterated, has_inputs = self.form == "iterated", self.inputs or self.role == "base"
        column_count = len(self.columns)
        input_count = len(self.inputs or ())
        is_base = self.role == "base"
        for violated, message in (
            (
                self.approximate_weight_count > MAX_WEIGHTS,
                f"has about {self.approximate_weight_count:,} weights, over the limit of "
                f"{MAX_WEIGHTS:,}; reduce the model's size",
            ),
            (
                self.role == "target" and column_count not in (0, 2),
                f"columns: role target requires 2 (x, y); got {column_count}",
            ),
            (
                self.role == "target" and input_count,
                f"inputs: role target takes none; got {input_count}",
            ),
            (
                is_base and column_count not in (0, 3),
                f"columns: role base requires 3 (x, y, yaw); got {column_count}",
            ),
            (
                is_base and input_count not in (0, 2, 3),
                f"inputs: role base requires (vx, wz) or (vx, vy, wz); got {input_count}",
            ),
            (
                self.form == "heavy_ball" and self.order != 2,
                f"order: must be 2 for form heavy_ball; got {self.order}",
            ),
            (self.latent and not self.recent, "recent: must be at least 1 if latent > 0"),
            (self.static_modulators and not self.latent, "static_modulators: require latent > 0"),
            (
                self.dynamics_modulators and not self.window,
                "window: must be at least 1 if dynamics_modulators > 0",
            ),
            (self.warps and not is_iterated, f"warps: require form iterated; got {self.form}"),
            (
                is_iterated and self.dynamics_modulators,
                "dynamics_modulators: must be 0 for form iterated",
            ),
            (is_iterated and has_inputs, "inputs: form iterated takes none; use another form"),
            (is_base and self.sees_position, "sees_position: must be false for role base"),
        ):
            if violated:
                raise ValueError(message)
        return self


class Topics(Settings):
    """Bag topics. Each defaults to the topic of that name, or else the only one of its type."""

    target: str = ""
    odom: str = ""
    cmd_vel: str = ""


class DataOptions(Settings):
    """Options for reading the user's data."""

    time: str = ""  # name of the time column (s), if not a default name
    period: Positive | None = None  # s between rows, if there is no time column
    derivatives: Annotated[tuple[Names, ...], Field(max_length=3)] | None = None  # x', x'', ...
    topics: Topics = Topics()
    hold: Positive = 1.0  # s for which the base is known to hold its last command


class GeneratedData(TargetPaths):
    """Synthetic target observations, for a recipe that requires no recording."""

    runs: Annotated[Integer, Field(ge=5, le=5000)] = 500
    duration: Annotated[Number, Field(ge=1, le=100)] = 20.0  # s
    rate: NumberOrRange = (50.0, 50.0)  # Hz
    noise: NumberOrRange = (0.01, 0.01)  # m

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if not (1 <= self.rate[0] <= self.rate[1] <= 100 and self.noise[0] >= 0):
            raise ValueError(
                f"rate must be 1 to 100 Hz and noise at least 0 m; got rate {list(self.rate)} "
                f"and noise {list(self.noise)}"
            )
        return self


class ForecasterRecipe(Settings):
    model: ForecasterArchitecture
    solver: Solver = Solver()  # the step defaults to the data's sample interval
    data: DataOptions = DataOptions()
    generate: GeneratedData | None = None
    stages: Stages
    batch: Batch = 64
    supervised: Count | None = None  # state blocks in the loss; by default, all
    late_power: NonNegative = 0.0
    validation: Annotated[Number, Field(ge=0.01, le=0.5)] = 0.2  # held-out fraction
    seed: Seed = 0
