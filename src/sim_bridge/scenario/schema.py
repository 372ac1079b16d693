"""The schema of a scenario file."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from node_models.policy.parameters import PolicyOptions
from node_models.settings import Seed, TargetPaths, validate_range
from node_safety_controller.config.validation import (
    AnyCase,
    Integer,
    NonNegative,
    Number,
    Positive,
    Settings,
)

Coordinate = Annotated[Number, Field(ge=-1e4, le=1e4)]
Point = tuple[Coordinate, Coordinate]
Size = Annotated[Number, Field(gt=0, le=1e4)]
Speed = Annotated[Number, Field(ge=0.1, le=20)]


Span = Annotated[tuple[Number, Number], AfterValidator(validate_range)]
MAX_OBSTACLES, MAX_ROBOTS = 2000, 4096
RANGE_MIN = 0.02  # m; the lidar's minimum range
TASKS = ("trips", "overtake", "barn")  # the default task is the chase


def _wrap_string_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Radio(Settings):
    """The channel that carries peer announcements."""

    rate: Annotated[Number, Field(ge=1, le=1000)] | None = None  # Hz; by default, every tick
    delay: Annotated[Number, Field(ge=0, le=2)] = 0.0  # s
    # the fraction of announcements that a receiver drops
    loss: Annotated[Number, Field(ge=0, le=1)] = 0.0
    # m; each robot's position in the shared frame is off by this much, in a random direction
    position_error: Annotated[Number, Field(ge=0, le=10)] = 0.0
    # s; each robot's clock is ahead by a random time, uniform within plus or minus this
    clock_offset: Annotated[Number, Field(ge=0, le=2)] = 0.0


class Freeze(Settings):
    """An injected fault: one robot stops instantly and stops announcing."""

    robot: Annotated[Integer, Field(ge=0)] = 0
    at: NonNegative  # s


class Fleet(Settings):
    count: Annotated[Integer, Field(ge=1, le=MAX_ROBOTS)] = 8
    # Filter parameter files, assigned round-robin. They also define the simulated bases.
    config: Annotated[
        tuple[str, ...], BeforeValidator(_wrap_string_in_list), Field(min_length=1, max_length=16)
    ] = ("holonomic",)
    sources: tuple[str, ...] = ("scan", "obstacles", "peers")  # overrides the configs' `sources`
    start: Point = (-4.0, 0.0)  # center of the starting grid
    spacing: Size = 1.0  # m
    jitter: NonNegative = 0.15  # m; maximum offset in each direction
    extra_delay: Annotated[Number, Field(ge=-2, le=2)] = 0.0  # s added to the configured delay
    braking_share: Annotated[Number, Field(gt=0, le=10)] = 1.0  # of the configured accelerations
    command_timeout: Positive = 0.5  # s without a command, after which a base brakes
    wheels: bool = False  # simulate cars with four wheels and tire slip
    radio: Radio = Radio()
    freeze: Freeze | None = None

    @model_validator(mode="after")
    def _validate_freeze_index(self) -> Self:
        if self.freeze and self.freeze.robot >= self.count:
            raise ValueError(
                f"freeze.robot ({self.freeze.robot}) must be less than count ({self.count})"
            )
        return self


class Route(Settings):
    start: Point
    goal: Point


class Trips(Settings):
    """The point-to-point task: each robot drives to its own goal."""

    pattern: Annotated[Literal["ring", "random", "listed"], AnyCase] = "ring"
    radius: Size | None = None  # m; ring radius, by default sized to the fleet
    area: Annotated[Number, Field(gt=0, le=1e4)] = 2.0  # m^2 per robot in the sampling square
    x: Span | None = None  # x and y override the bounds of that square
    y: Span | None = None
    routes: Annotated[tuple[Route, ...], Field(max_length=MAX_ROBOTS)] = ()
    jitter: tuple[NonNegative, NonNegative] = (0.0, 0.0)  # m; maximum endpoint offset in x and y
    speed: Positive | None = None  # m/s; by default, each robot's max_speed
    tolerance: Positive = 0.2  # m from its goal, within which a robot has arrived

    @model_validator(mode="before")
    @classmethod
    def _infer_listed_pattern(cls, data: Any) -> Any:
        has_routes = isinstance(data, dict) and "routes" in data
        return {"pattern": "listed", **data} if has_routes else data

    @model_validator(mode="after")
    def _validate_pattern_keys(self) -> Self:
        keys_by_pattern = {
            "ring": {"radius"},
            "random": {"area", "x", "y"},
            "listed": {"routes", "jitter"},
        }
        for pattern, keys in keys_by_pattern.items():
            if pattern != self.pattern and (invalid_keys := keys & self.model_fields_set):
                raise ValueError(
                    f"{min(invalid_keys)} requires `pattern: {pattern}`; "
                    "set that pattern, or remove the key"
                )
        return self


Fraction = Annotated[Number, Field(ge=0, le=1)]


class Overtake(Settings):
    """The task of passing a slower car on a two-lane road. Ranges are sampled per seed."""

    # m/s; the robot's speed
    speed: Annotated[tuple[Speed, Speed], AfterValidator(validate_range)] = (1.8, 2.2)
    # The lead car's speed, as a fraction of `speed`
    lead_share: Annotated[tuple[Fraction, Fraction], AfterValidator(validate_range)] = (0.5, 0.75)
    # m between bumpers
    gap: Annotated[tuple[Size, Size], AfterValidator(validate_range)] = (1.5, 3.0)
    stray: Annotated[Number, Field(ge=0, le=10)] = 0.1  # m; the lead car's maximum lane offset
    lane: Size = 0.85  # m
    # m from each lane's center to its wall, sampled log-uniformly
    shoulder: Annotated[tuple[Size, Size], AfterValidator(validate_range)] = (0.75, 0.75)
    length: Size = 80.0  # m


class Barn(Settings):
    """The BARN task: one robot crosses a field of cylinders."""

    archive: str = ""  # path of the BARN archive; if empty, worlds are generated
    worlds: Annotated[Literal["test", "others", "all"], AnyCase] = "test"  # archive subset
    known_map: bool = False  # if false, the planner's costmap is built from the scans


class People(Settings):
    """Non-reactive pedestrians, which appear on the `obstacles` topic and in the scans."""

    file: str = ""  # a CSV of recorded trajectories
    start: NonNegative | None = None  # s into the recording; by default, sampled per seed
    flow: Annotated[Number, Field(ge=0, le=20)] = 0.0  # generated pedestrians per s, if no file
    x: Span = (-8.0, 8.0)  # pedestrians cross this range from end to end
    y: Span = (-3.0, 3.0)
    speed: Annotated[tuple[Speed, Speed], AfterValidator(validate_range)] = (0.8, 1.5)
    radius: Size = 0.25

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.model_fields_set and bool(self.file) == bool(self.flow):
            raise ValueError("give exactly one of file and flow")
        if invalid_keys := self.model_fields_set & (
            {"x", "y", "speed"} if self.file else {"start"}
        ):
            raise ValueError(
                f"{min(invalid_keys)} cannot be combined with {'file' if self.file else 'flow'}; "
                "remove the key"
            )
        if self.flow * (self.x[1] - self.x[0]) / self.speed[0] > MAX_OBSTACLES:
            raise ValueError(
                f"flow {self.flow:g} gives over {MAX_OBSTACLES:,} simultaneous pedestrians; "
                "lower flow, or narrow x"
            )
        return self


class Target(TargetPaths):
    hidden: tuple[Span, ...] = ()  # intervals [from, to] in s in which no target is published


class Post(Settings):
    """A disc obstacle, which appears on the `obstacles` topic and in the scans."""

    at: Point
    radius: Size
    velocity: Point = (0.0, 0.0)


class Box(Settings):
    """A rectangular obstacle, which appears only in the scans."""

    at: Point
    size: tuple[Size, Size]
    yaw: Number = 0.0


class Scatter(Settings):
    """Posts whose positions are sampled per seed."""

    count: Annotated[Integer, Field(ge=0, le=MAX_OBSTACLES)] = 0
    x: Span = (3.0, 11.0)
    y: Span = (-3.5, 3.5)
    radius: Annotated[tuple[Size, Size], AfterValidator(validate_range)] = (0.15, 0.35)
    gap: NonNegative = 1.2  # m; minimum clearance to other obstacles and robots


class Obstacles(Settings):
    posts: Annotated[tuple[Post, ...], Field(max_length=MAX_OBSTACLES)] = ()
    boxes: Annotated[tuple[Box, ...], Field(max_length=MAX_OBSTACLES)] = ()
    scatter: Scatter = Scatter()
    rate: Annotated[Number, Field(ge=1, le=1000)] = 10.0  # Hz, of the `obstacles` topic


class Lidar(Settings):
    beams: Annotated[Integer, Field(ge=8, le=10_000)] = 360
    rate: Annotated[Number, Field(ge=1, le=1000)] = 10.0  # Hz
    range: Annotated[Number, Field(ge=1, le=1000)] = 6.0  # m
    mount: tuple[Coordinate, Coordinate, Number] = (0.0, 0.0, 0.0)  # x, y, yaw in the base frame
    dropout: Annotated[Number, Field(ge=0, le=1)] = 0.0  # the fraction of scans dropped
    track: bool | None = None  # overrides the filter's `scan.track`
    field: Annotated[Number, Field(ge=1, le=6.3)] = math.tau  # rad; field of view, centered on +x

    @property
    def blind_beam_count(self) -> int:
        """The number of beams, of `beams` per revolution, outside `field` at each end."""
        return round(max(1 - self.field / math.tau, 0.0) * self.beams / 2)

    @property
    def geometry(self) -> tuple[float, float, float, float]:
        """The scan's (angle_min, angle_increment, range_min, range_max)."""
        angle_increment = math.tau / self.beams
        return (
            self.blind_beam_count * angle_increment - math.pi,
            angle_increment,
            RANGE_MIN,
            self.range,
        )


class Noise(Settings):
    """Standard deviations of the sensor noise."""

    position: NonNegative = 0.003  # m and rad, of odometry, peers and posts
    velocity: NonNegative = 0.01  # m/s and rad/s
    range: NonNegative = 0.01  # m
    target: NonNegative = 0.01  # m


class Scoring(Settings):
    catch_up: NonNegative = 10.0  # s before the slot error is scored
    obstacle_distance: NonNegative = 1.0  # m; clearance of robot and slot required for scoring
    tolerance: Positive = 0.5  # m; maximum final slot error of a successful robot
    # m; replaces `tolerance` with a maximum centroid error at each reappearance of the target.
    on_return: Positive | None = None


class ScenarioFile(Settings):
    duration: Positive = 30.0  # s
    seed: Seed = 0
    physics: bool = True  # if false, bodies pass through each other and overlaps are counted
    fleet: Fleet = Fleet()
    trips: Trips | None = None
    overtake: Overtake | None = None
    barn: Barn | None = None
    map: str = ""  # a ROS map's YAML file
    people: People = People()
    policy: PolicyOptions = PolicyOptions()
    target: Target = Target()
    obstacles: Obstacles = Obstacles()
    lidar: Lidar = Lidar()
    noise: Noise = Noise()
    scoring: Scoring = Scoring()

    @property
    def follows_path(self) -> bool:
        """Whether the task is single-robot path following with a driver policy."""
        return bool(self.overtake or self.barn)

    @model_validator(mode="before")
    @classmethod
    def _expand_empty_task_sections(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return data | {task: {} for task in TASKS if data.get(task, True) is None}

    @model_validator(mode="after")
    def _validate_task(self) -> Self:
        tasks = [task for task in TASKS if getattr(self, task)]
        if len(tasks) > 1:
            raise ValueError(
                f"{tasks[1]}: a scenario has only one task; remove {tasks[1]} or {tasks[0]}"
            )
        if tasks and (invalid_keys := {"start", "spacing", "jitter"} & self.fleet.model_fields_set):
            raise ValueError(
                f"fleet.{min(invalid_keys)}: applies only to a chase; remove the key or {tasks[0]}"
            )
        if self.fleet.wheels and not self.physics:
            raise ValueError(
                "fleet.wheels: requires `physics: true`; enable physics or remove wheels"
            )
        if self.follows_path:
            if self.fleet.count != 1 or "scan" not in self.fleet.sources:
                raise ValueError(
                    f"fleet: {tasks[0]} requires one robot with a scan source; "
                    "set `count: 1` and list scan in sources"
                )
            if invalid_keys := {"target", "scoring"} & self.model_fields_set:
                raise ValueError(
                    f"{min(invalid_keys)}: applies only to a chase; remove the key or {tasks[0]}"
                )
        elif self.trips is None:
            if len(self.fleet.config) > 1:
                raise ValueError("fleet.config: a chase requires one robot type; list one config")
            if self.scoring.on_return and not self.target.hidden:
                raise ValueError(
                    "scoring.on_return: requires at least one interval in target.hidden"
                )
        elif invalid_keys := {"policy", "target", "scoring"} & self.model_fields_set:
            raise ValueError(
                f"{min(invalid_keys)}: applies only to a chase; remove the key or trips"
            )
        elif self.trips.pattern == "listed" and len(self.trips.routes) != self.fleet.count:
            raise ValueError(
                f"trips.routes: has length {len(self.trips.routes)}, but fleet.count is "
                f"{self.fleet.count}; give one route per robot"
            )
        return self
