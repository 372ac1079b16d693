"""The parameters of a policy and of its node, and those that it shares with the filter."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from node_safety_controller.config.parameters import (
    CommandType,
    Config,
    Kinematics,
    Rate,
    Timeout,
)
from node_safety_controller.config.validation import (
    Integer,
    NonNegative,
    Number,
    Positive,
    Settings,
    validate_settings,
)
from node_safety_controller.errors import InputError

from ..settings import Count, Device


class PolicyOptions(Settings):
    checkpoint: str = "chaser"
    device: Device = "auto"
    slot_radius: NonNegative | None = None  # m, of the slot ring; by default, sized for the fleet
    max_blind: Annotated[Number, Field(ge=0.1)] = 30.0  # s to continue without a target observation
    invariance: bool = True  # this and the following options apply only to a driver
    compile: bool = False  # to native code; requires a C++ compiler and about 30 s
    speed: Positive | None = None  # m/s; by default, the robot's maximum speed
    goal_tolerance: Positive = 0.25  # m from the end of the path, within which the robot stops


DEFAULT_POLICY_OPTIONS = PolicyOptions()
DEFAULT_ODOM_TIMEOUT = 0.4  # s
MAX_SPEED = 50.0  # m/s or rad/s; a larger nominal command means that the policy has diverged


class PolicyParameters(PolicyOptions):
    """Parameters of the `policy` node."""

    kinematics: Kinematics
    wheelbase: Positive | None = None  # m; for command_type ackermann
    # if empty, the node's namespace
    robots: Annotated[tuple[str, ...], Field(max_length=1024)] = ()
    slot: Annotated[Integer, Field(ge=0)] = 0  # of the first robot
    slots: Count | None = None  # in the whole fleet; by default, the number of hosted robots
    rate: Rate = 50.0
    command_type: CommandType = "twist"
    odom_timeout: Timeout = DEFAULT_ODOM_TIMEOUT
    use_sim_time: bool = False

    @property
    def robot_count(self) -> int:
        return len(self.robots) or 1

    @model_validator(mode="after")
    def _validate_slots_and_wheelbase(self) -> Self:
        if (min_slots := self.slot + self.robot_count) > (self.slots or self.robot_count):
            raise ValueError(
                f"slots: must be the size of the whole fleet, at least {min_slots} (slot + the "
                "number of robots)"
            )
        if self.command_type == "ackermann" and self.wheelbase is None:
            raise ValueError("wheelbase: is missing; set it for command_type ackermann")
        return self


def get_shared_parameters(config: Config) -> dict[str, Any]:
    """Return the parameters on which a policy and its filter must agree."""
    shared = config.model_dump(include=set(PolicyParameters.model_fields))
    shared["command_type"] = config.input_command_type
    return config.robot.model_dump(include={"kinematics", "wheelbase"}) | shared


def restrict_to_range_sources(
    config: Config, origin: object = "config", required: bool = True
) -> Config:
    """Return `config` without zones, and with only its scan and cloud sources if `required`.

    If `required` is false, remove all sources. Raises InputError if a required source is missing.
    """
    blocks = {
        name: block.model_copy(update={"track": False})
        for name, block in config.blocks.items()
        if required and block.spec.is_range_sensor
    }
    sources = tuple(name for name in config.sources if name in blocks)
    if required and not sources:
        raise InputError(
            f"{origin}: sources: this policy needs a lidar; add a source of type scan or cloud"
        )
    disabled_zones = {"keep_in": None, "keep_out": (), "zone_frame": ""}
    return config.model_copy(update={"blocks": blocks, "sources": sources, **disabled_zones})


_POLICY_ONLY_KEYS = PolicyParameters.model_fields.keys() - Config.model_fields.keys()


def parse_filter_config(parameters: dict[str, Any], origin: str) -> Config | None:
    """Return the filter's config if `parameters` includes the filter's file, else None."""
    if "robot" not in parameters:
        return None
    filter_parameters = {
        key: value for key, value in parameters.items() if key not in _POLICY_ONLY_KEYS
    }
    return Config.from_parameters(filter_parameters, origin)


def parse_policy_parameters(parameters: dict[str, Any], origin: str) -> PolicyParameters:
    if config := parse_filter_config(parameters, origin):
        policy_parameters = {
            key: value for key, value in parameters.items() if key in _POLICY_ONLY_KEYS
        }
        parameters = get_shared_parameters(config) | policy_parameters
    return validate_settings(PolicyParameters, parameters, origin)
