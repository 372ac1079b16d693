"""Loading of a scenario file and the files that it references."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from node_models.policy.loader import needs_checkpoint
from node_models.training.checkpoint import read_checkpoint
from node_safety_controller.config.file_loader import (
    CONFIG,
    SCENARIO,
    locate_file,
    read_yaml,
    resolve_path,
)
from node_safety_controller.config.overrides import (
    apply_overrides,
    describe_origin,
    split_by_prefix,
)
from node_safety_controller.config.parameters import Config, load_config
from node_safety_controller.config.validation import validate_settings
from node_safety_controller.errors import InputError

from .barn import BarnWorld, read_barn_worlds
from .maps import OccupancyMap, read_map
from .pedestrians import PedestrianPaths, read_pedestrians
from .schema import ScenarioFile


class Scenario(NamedTuple):
    path: Path
    spec: ScenarioFile
    configs: tuple[Config, ...]  # filter configs, assigned to the robots round-robin
    checkpoint: Path | None = None  # None if the simulator generates the nominal commands
    occupancy_map: OccupancyMap | None = None
    pedestrians: PedestrianPaths | None = None  # recorded trajectories only
    barn_worlds: tuple[BarnWorld, ...] = ()  # empty unless read from an archive

    @property
    def robots(self) -> list[str]:
        return [f"robot_{i}" for i in range(self.spec.fleet.count)]

    @property
    def rate(self) -> float:
        return self.configs[0].rate

    def get_config(self, index: int) -> Config:
        return self.configs[index % len(self.configs)]


def _adapt_config_to_simulator(config: Config, spec: ScenarioFile, path: Path) -> Config:
    """Return `config` with its sources and frames replaced by the simulator's."""
    sources = spec.fleet.sources
    blocks: dict[str, Any] = {
        "scan": {"mount": spec.lidar.mount},
        "obstacles": {"topic": "/obstacles"},
        "peers": {"topic": "/peers", "announce": False},  # the simulator announces all robots
    }
    track = config.get_source("scan").track if spec.lidar.track is None else spec.lidar.track
    blocks["scan"]["track"] = track
    if unknown_sources := [name for name in sources if name not in blocks]:
        raise InputError(
            f"{path}: fleet.sources: unknown source '{unknown_sources[0]}'; use {', '.join(blocks)}"
        )
    for name in blocks.keys() & config.blocks.keys():
        blocks[name]["timeout"] = config.blocks[name].timeout
    blocks["peers"]["position_tolerance"] = config.get_source("peers").position_tolerance
    parameters = {k: v for k, v in config.to_parameters().items() if k not in config.blocks}
    parameters |= {"sources": sources, "use_sim_time": True, "autostart": True}
    # The simulator's only fixed frame is odom.
    parameters |= {"shadow": False, "zone_frame": "", "shared_frame": "", "odom_origin": None}
    # It has one base frame, one command type and no e-stop.
    parameters |= {"base_frame": "", "nominal_command_type": None, "state_directory": ""}
    parameters |= {"estop_timeout": None, "estop_heartbeats": 1}
    if config.command_type == "ackermann":  # avoids a dependency on ackermann_msgs
        parameters["command_type"] = "twist_stamped"
    return Config.from_parameters(parameters | {name: blocks[name] for name in sources}, path)


@contextmanager
def _prefix_errors(path: Path, key: str) -> Iterator[None]:
    """Prefix the message of any InputError with `path` and `key`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {key}: {error}") from None


def load_scenario(
    name: str | Path, with_policy: bool = True, changes: Mapping[str, Any] | None = None
) -> Scenario:
    """Load a scenario by path or built-in name. Raises InputError.

    Paths in the file are relative to its directory. `changes` overrides values by dotted key; keys
    with the prefix `filter.` apply to the filter configs.
    """
    path = locate_file(name, SCENARIO)
    filter_overrides, scenario_overrides = split_by_prefix(changes or {}, "filter.")
    spec = validate_settings(
        ScenarioFile,
        apply_overrides(read_yaml(path), scenario_overrides),
        describe_origin(path, scenario_overrides),
    )
    scenario_directory = path.parent
    with _prefix_errors(path, "fleet.config"):
        configs = [
            load_config(locate_file(config_name, CONFIG, scenario_directory), filter_overrides)
            for config_name in spec.fleet.config
        ]
        if len({config.rate for config in configs}) > 1:
            raise InputError("the configs have different rates; set the same `rate` in all")
        if spec.fleet.wheels and (len(configs) > 1 or not configs[0].robot.wheelbase):
            raise InputError(
                "`wheels` requires exactly one Ackermann config; list one, or remove `wheels`"
            )
    checkpoint = occupancy_map = pedestrians = None
    if spec.trips is None and with_policy and not needs_checkpoint(spec.policy.checkpoint):
        checkpoint = Path(spec.policy.checkpoint)
    elif spec.trips is None and with_policy:
        with _prefix_errors(path, "policy.checkpoint"):
            loaded_checkpoint = read_checkpoint(spec.policy.checkpoint, scenario_directory)
            if spec.follows_path:
                loaded_checkpoint.get_driver_architecture(configs[0].robot)
            else:
                loaded_checkpoint.get_chaser_architecture()
            checkpoint = loaded_checkpoint.path.absolute()
    barn_worlds: tuple[BarnWorld, ...] = ()
    if spec.barn and spec.barn.archive:
        with _prefix_errors(path, "barn.archive"):
            barn_worlds = read_barn_worlds(
                resolve_path(scenario_directory, spec.barn.archive), spec.barn.worlds
            )
    if spec.map:
        with _prefix_errors(path, "map"):
            occupancy_map = read_map(resolve_path(scenario_directory, spec.map))
    if spec.people.file:
        with _prefix_errors(path, "people.file"):
            pedestrians = read_pedestrians(resolve_path(scenario_directory, spec.people.file))
    simulator_configs = tuple(
        _adapt_config_to_simulator(config, spec, path) for config in configs[: spec.fleet.count]
    )
    return Scenario(
        path.absolute(),
        spec,
        simulator_configs,
        checkpoint,
        occupancy_map,
        pedestrians,
        barn_worlds,
    )
