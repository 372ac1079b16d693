"""The filter's parameters: the single definition of each default, range and description."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, field_validator, model_validator
from pydantic.fields import FieldInfo

from ..errors import InputError
from .file_loader import CONFIG, locate_file
from .overrides import apply_overrides, describe_origin
from .polygons import Polygon, Polygons
from .ros_parameters import read_node_parameters
from .validation import (
    AnyCase,
    Integer,
    Number,
    Settings,
    UnknownKeyError,
    describe_field,
    validate_settings,
)

SourceType = Literal["scan", "cloud", "obstacles", "peers"]
Kinematics = Annotated[Literal["holonomic", "differential", "ackermann"], AnyCase]
CommandType = Annotated[Literal["twist", "twist_stamped", "ackermann"], AnyCase]
Timeout = Annotated[Number, Field(gt=0, le=2)]
Rate = Annotated[Number, Field(ge=5, le=1000)]
Limit = Annotated[Number, Field(gt=0, le=1000)]
Offset = Annotated[Number, Field(ge=-1000, le=1000)]

SOURCE_TYPES: tuple[SourceType, ...] = get_args(SourceType)
KINEMATICS: tuple[str, ...] = get_args(get_args(Kinematics)[0])
CAR_KEYS = ("wheelbase", "max_steer", "max_steer_rate")
_RANGE_KEYS = {"mount", "mask", "memory", "memory_range"}


class SourceSpec(NamedTuple):
    message_name: str  # in sensor_msgs
    keys: set[str]  # in addition to type, topic, timeout and optional

    @property
    def is_range_sensor(self) -> bool:
        return self.keys >= _RANGE_KEYS


SOURCE_SPECS = {
    "scan": SourceSpec("LaserScan", _RANGE_KEYS | {"track"}),
    "cloud": SourceSpec("PointCloud2", _RANGE_KEYS | {"min_height", "max_height"}),
    "obstacles": SourceSpec("PointCloud2", set()),
    "peers": SourceSpec("PointCloud2", {"announce", "id", "position_tolerance"}),
}


class Robot(Settings):
    """The robot's size and limits. They have no defaults, because no default is safe."""

    kinematics: Kinematics = describe_field("holonomic, differential or ackermann")
    radius: Limit | None = describe_field("m, of a circular robot", None)
    footprint: Polygon | None = describe_field(
        "vertices in the base frame, in order; replaces radius", None
    )
    max_speed: Limit = describe_field("m/s; bounds the norm of the linear velocity")
    max_yaw_rate: Limit = describe_field("rad/s")
    max_reverse_speed: Number | None = describe_field(
        "m/s; by default, max_speed", None, ge=0, le=1000
    )
    max_accel: Limit = describe_field("m/s^2; bounds the norm of the acceleration")
    max_decel: Limit | None = describe_field("m/s^2, when braking; by default, max_accel", None)
    max_yaw_accel: Limit = describe_field("rad/s^2")
    delay: Number = describe_field(
        "s; the longest from command sent to wheels responding, any lag included", ge=0, le=2
    )
    min_delay: Number = describe_field("s; the shortest such time", 0.0, ge=0, le=2)
    wheelbase: Limit | None = describe_field(
        "m; the base frame is at the middle of the rear axle", None
    )
    max_steer: Number | None = describe_field("rad", None, gt=0, le=1.5)
    max_steer_rate: Limit | None = describe_field("rad/s", None)
    min_speed: Number | None = describe_field("m/s, below which a car stalls", None, ge=0, le=1000)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.radius is None) == (self.footprint is None):
            raise ValueError("set exactly one of radius and footprint")
        if self.outer_radius > 1000:
            raise ValueError("footprint extends over 1,000 m; give the vertices in meters")
        is_ackermann = self.kinematics == "ackermann"
        for key in (*CAR_KEYS, "min_speed"):
            if not is_ackermann and getattr(self, key) is not None:
                raise ValueError(f"{key} is for ackermann kinematics only; remove the key")
            if is_ackermann and key in CAR_KEYS and getattr(self, key) is None:
                raise ValueError(f"{key} is missing; set it for ackermann kinematics")
        if (self.min_speed or 0.0) > self.max_speed:
            raise ValueError(
                f"min_speed is above max_speed ({self.min_speed:g} > {self.max_speed:g}); "
                "lower min_speed"
            )
        if self.min_delay > self.delay:
            raise ValueError(
                f"min_delay is above delay ({self.min_delay:g} > {self.delay:g}); lower min_delay"
            )
        return self

    @property
    def deceleration(self) -> float:
        return self.max_decel or self.max_accel

    @property
    def reverse_speed(self) -> float:
        limit = math.inf if self.max_reverse_speed is None else self.max_reverse_speed
        return min(limit, self.max_speed)

    @property
    def outer_radius(self) -> float:
        return self.radius or max(math.hypot(x, y) for x, y in self.footprint or ())


class Source(Settings):
    """One input topic."""

    type: Annotated[SourceType, AnyCase] = describe_field(f"one of {', '.join(SOURCE_TYPES)}")
    topic: str = describe_field("topic name; by default, the source's name")
    timeout: Timeout = describe_field(
        "s without a message, after which a listed source stops the robot", 0.4
    )
    optional: bool = describe_field("its silence is no fault, even after it has published", False)
    mount: tuple[Offset, ...] | None = describe_field(
        "[x, y, yaw] or [x, y, z, roll, pitch, yaw] in the base frame; if unset, from TF", None
    )
    mask: Polygon | None = describe_field(
        "polygon of self-returns to ignore, in addition to the footprint", None
    )
    memory: Number | None = describe_field(
        "s for which unobserved points are kept; if unset, indefinitely", None, ge=0
    )
    memory_range: Number = describe_field(
        "m, beyond which stored points are discarded", 30.0, ge=0, le=1000
    )
    track: bool = describe_field("estimate the velocity of moving objects in a scan", True)
    min_height: Offset = describe_field("m above the base frame; lower points are floor", 0.05)
    max_height: Offset = describe_field("m above the base frame; higher points are ignored", 1.8)
    announce: bool = describe_field("publish this robot on the topic", True)
    id: Integer | None = describe_field("this robot's id on the topic", None, ge=0, le=2**31)
    position_tolerance: Number = describe_field(
        "m; the least localization error that is allowed for in each robot", 0.0, ge=0, le=10
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if unsupported_keys := self.model_fields_set - self.keys:
            raise ValueError(
                f"{min(unsupported_keys)} does not apply to type {self.type}; remove the key"
            )
        if self.mount is not None and len(self.mount) not in (3, 6):
            raise ValueError(
                f"mount has {len(self.mount)} values; "
                "write mount as [x, y, yaw] or [x, y, z, roll, pitch, yaw]"
            )
        if self.min_height >= self.max_height:
            raise ValueError(
                f"min_height is not below max_height ({self.min_height:g} >= {self.max_height:g}); "
                "lower min_height"
            )
        return self

    @property
    def spec(self) -> SourceSpec:
        return SOURCE_SPECS[self.type]

    @property
    def keys(self) -> set[str]:
        return {"type", "topic", "timeout", "optional", *self.spec.keys}


class Options(Settings):
    """All parameters except the source blocks, whose names are user-defined."""

    robot: Robot
    margin: Number = describe_field(
        "m; minimum clearance between the footprint and any obstacle", 0.05, ge=0, le=10
    )
    rate: Rate = describe_field("Hz; minimum command rate", 50.0)
    command_type: CommandType = describe_field("twist, twist_stamped or ackermann", "twist")
    nominal_command_type: CommandType | None = describe_field(
        "the type of cmd_vel_nominal; by default, command_type", None
    )
    command_timeout: Timeout = describe_field("s for which the node repeats a nominal command", 0.4)
    odom_timeout: Timeout = describe_field("s without odometry, after which the robot stops", 0.4)
    transform_timeout: Limit = describe_field("s for which a transform on /tf stays valid", 1.5)
    estop_timeout: Limit | None = describe_field(
        "s without a message on estop, after which the robot stops; by default, unlimited", None
    )
    estop_heartbeats: Integer = describe_field(
        "the number of estop publishers that must each meet estop_timeout", 1, ge=1, le=32
    )
    state_directory: str = describe_field(
        "where an engaged e-stop is stored; by default, it is stored until the next boot", ""
    )
    base_frame: str = describe_field(
        "the frame of the footprint and the commands; by default, base_link if TF connects it "
        "to the odometry's child frame, else that frame",
        "",
    )
    sources: tuple[str, ...] = describe_field("the required inputs", ("scan",), max_length=32)
    allow_evasion: bool = describe_field(
        "a zero nominal command may move the robot out of the way, over observed floor", False
    )
    max_unobserved_speed: Number = describe_field(
        "m/s; the top speed into floor that has been in no sensor's field of view",
        0.3,
        ge=0,
        le=1000,
    )
    keep_in: Polygon | None = describe_field("a polygon that the robot stays inside", None)
    keep_out: Polygons = describe_field("polygons that the robot stays outside", ())
    zone_frame: str = describe_field(
        "the TF frame of keep_in and keep_out; by default, the odom frame", ""
    )
    shared_frame: str = describe_field(
        "the frame in which to announce this robot; by default, odom", ""
    )
    odom_origin: tuple[Number, Number, Number] | None = describe_field(
        "[x, y, yaw] of the odom frame in shared_frame; if unset, from TF", None
    )
    guidance: bool = describe_field(
        "adjust the nominal command to pass moving obstacles and bypass blockages", True
    )
    detour: Number | None = describe_field(
        "m; maximum lateral detour around a blockage; by default, scaled to the robot's size",
        None,
        ge=0,
        le=10,
    )
    shadow: bool = describe_field(
        "report the filtered command without publishing on cmd_vel", False
    )
    solver: Annotated[Literal["builtin", "daqp", "osqp"], AnyCase] = describe_field(
        "builtin, daqp or osqp", "builtin"
    )
    autostart: bool = describe_field("the lifecycle node activates itself", True)
    use_sim_time: bool = False

    @field_validator("sources", mode="before")
    @classmethod
    def _split_source_names(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_command_type(self) -> Self:
        for key in ("command_type", "nominal_command_type"):
            if getattr(self, key) == "ackermann" and self.robot.kinematics != "ackermann":
                raise ValueError(f"{key}: ackermann needs ackermann kinematics; use twist")
        return self

    @model_validator(mode="after")
    def _check_estop_heartbeats(self) -> Self:
        if self.estop_heartbeats > 1 and self.estop_timeout is None:
            raise ValueError("estop_heartbeats needs estop_timeout; set it, in seconds")
        return self

    @model_validator(mode="after")
    def _check_odom_origin(self) -> Self:
        if self.odom_origin and not self.shared_frame:
            raise ValueError("odom_origin needs shared_frame; set it to the origin's frame")
        return self


class Config(Options):
    """The complete configuration of a `SafetyFilter`."""

    # The required sources, then the optional ones: any other with a block, and `obstacles`.
    blocks: dict[str, Source]

    @property
    def input_command_type(self) -> str:
        return self.nominal_command_type or self.command_type

    @property
    def detour_width(self) -> float:
        return 1.2 + 1.5 * self.robot.outer_radius if self.detour is None else self.detour

    def get_source(self, name: str) -> Source:
        """Return the settings of source `name`. A type name with no block gets the defaults."""
        return self.blocks.get(name) or Source.model_validate({"type": name, "topic": name})

    @classmethod
    def from_parameters(cls, parameters: dict[str, Any], origin: object = "parameters") -> Self:
        """Validate the mapping under `ros__parameters`. Raises InputError that names `origin`."""
        option_values = {
            key: value for key, value in parameters.items() if key in Options.model_fields
        }
        source_blocks = {
            key: value for key, value in parameters.items() if key not in option_values
        }
        listed_sources = str(option_values.get("sources", ""))
        for name, block in source_blocks.items():
            is_source_block = isinstance(block, dict) and (
                "type" in block or name in listed_sources
            )
            if name not in SOURCE_TYPES and not is_source_block:
                error = UnknownKeyError(name, [*Options.model_fields, *SOURCE_TYPES])
                raise InputError(f"{origin}: {name}: {error}")
        options = validate_settings(Options, option_values, origin)
        blocks = {}
        for name in dict.fromkeys([*options.sources, *source_blocks, "obstacles"]):
            if name in Options.model_fields or name == "odom":
                raise InputError(
                    f"{origin}: sources: '{name}' cannot name a source; remove the entry"
                )
            block = source_blocks.get(name) or {}
            if isinstance(block, dict):
                block = {"type": name, "topic": name, **block}
            blocks[name] = validate_settings(Source, block, origin, (name,))
        return cls(**dict(options), blocks=blocks)

    def get_fields_by_parameter(self) -> dict[str, FieldInfo]:
        groups: dict[str, type[Settings]] = {"": Options, "robot.": Robot}
        groups |= {f"{name}.": Source for name in self.blocks}
        return {
            prefix + key: field
            for prefix, group in groups.items()
            for key, field in group.model_fields.items()
        }

    def to_parameters(self) -> dict[str, Any]:
        """Return the inverse of `from_parameters`, with the defaults filled in."""
        parameters = self.model_dump(mode="json", exclude_none=True, exclude={"blocks"})
        parameters["sources"] = parameters["sources"] or ""  # ROS has no type for an empty list
        for name, source in self.blocks.items():
            parameters[name] = source.model_dump(
                mode="json", exclude_none=True, include=source.keys
            )
        return parameters


def load_config(config: str | Path, changes: Mapping[str, Any] | None = None) -> Config:
    """Read a ROS parameter file, or the shipped file of that name. Raises InputError.

    `changes` overrides the file's values, by dotted key.
    """
    path, changes = locate_file(config, CONFIG), changes or {}
    parameters = apply_overrides(read_node_parameters(path, "safety_filter"), changes)
    return Config.from_parameters(parameters, describe_origin(path, changes))
