"""`nsc`: dispatch to each package's subcommands. Slow imports are deferred to the subcommand."""

import argparse
import json
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

from .errors import InputError
from .signals import StopSignal

EXIT_BAD_INPUT, EXIT_FAILURE = 2, 3  # exit codes
SUBCOMMAND_MODULES = ("sim_bridge.cli", "node_models.cli")
# Modules with a `compile_kernels` function, and the extra that each needs besides the base install.
PRECOMPILED_MODULES = {
    "node_safety_controller.precompile": None,
    "node_models.precompile": "models",
    "sim_bridge.precompile": "sim",
}
NODES = {
    "safety_filter": "node_safety_controller.ros.filter_node",
    "policy": "node_models.ros.policy_node",
    "sim_bridge": "sim_bridge.ros.sim_node",
    "recorder": "sim_bridge.ros.recorder_node",
}
# A robot's nodes use rclpy's executor. A simulation's use a faster one, which calls private API.
SIMULATED_FLAG = "--simulated"
SIMULATION_ONLY_NODES = ("sim_bridge", "recorder")
SIMULATION_EXECUTOR = "sim_bridge.ros.executor:PersistentWaitSetExecutor"
EXTRAS = {  # each extra includes the preceding ones
    "bags": ("rosbags", "mcap", "lz4", "zstandard", "jinja2", "tqdm"),
    "models": ("torch", "torchdiffeq", "safetensors", "matplotlib"),
    "sim": ("pybullet", "PIL"),
    "cluster": ("distributed", "dask"),
}


def create_bounded_parser(
    minimum: float, convert: type[int] | type[float]
) -> Callable[[str], float]:
    """Return an argparse type that accepts a finite number >= `minimum`."""

    def parse_number(text: str) -> float:
        value = convert(text)
        if not minimum <= value < float("inf"):
            raise argparse.ArgumentTypeError(f"must be {minimum} or more, but is {text}")
        return value

    parse_number.__name__ = convert.__name__  # shown in argparse's error messages
    return parse_number


def parse_key_value(text: str) -> tuple[str, str]:
    """Parse KEY=VALUE, or the ROS form KEY:=VALUE, as an argparse type."""
    key, separator, value = text.partition("=")
    if not (key and separator):
        raise argparse.ArgumentTypeError(f"should be NAME=VALUE, but is {text}")
    return key.removesuffix(":").strip(), value.strip()


def add_bag_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, metavar="BAG", help="a directory, .mcap, .db3 or .bag")
    add_topic_option(parser)


def add_topic_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--topic",
        type=parse_key_value,
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="assign a topic to a role, as in odom=/wheel/odom",
    )


def _start_node(args: argparse.Namespace) -> int:
    stop = StopSignal()  # before the imports, so that an early Ctrl-C also exits cleanly
    create_nodes = import_module(NODES[args.name]).create_nodes
    from .ros.node_runner import run_nodes

    ros_args = [argument for argument in args.node_args if argument != SIMULATED_FLAG]
    if SIMULATED_FLAG in args.node_args or args.name in SIMULATION_ONLY_NODES:
        run_nodes(args.name, create_nodes, ros_args, stop, resolve_name(SIMULATION_EXECUTOR))
    else:
        run_nodes(args.name, create_nodes, ros_args, stop)
    return 0


def _run_calibration(args: argparse.Namespace) -> int:
    from .calibration.report import calibrate_base, format_parameter_file

    calibration = calibrate_base(args.bag, dict(args.topic), args.config)
    print(json.dumps(calibration) if args.json else format_parameter_file(calibration).rstrip())
    return 0


def _is_extra_installed(extra: str) -> bool:
    required_extras = list(EXTRAS)[: list(EXTRAS).index(extra) + 1]
    return all(find_spec(module) for name in required_extras for module in EXTRAS[name])


def _run_precompilation(args: argparse.Namespace) -> int:
    from .precompile import fill_cache

    compile_steps = [
        import_module(module).compile_kernels
        for module, extra in PRECOMPILED_MODULES.items()
        if extra is None or _is_extra_installed(extra)
    ]
    cache_directory = fill_cache(compile_steps, args.host_only)
    print(f"the kernel cache is complete in {cache_directory}")
    return 0


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nsc", description="Neural-ODE policies behind a safety filter, for ROS 2."
    )
    parser.set_defaults(extra="bags")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in SUBCOMMAND_MODULES:
        import_module(module).add_subcommands(subparsers)
    calibrate = subparsers.add_parser("calibrate", help="measure delay and limits from a recording")
    add_bag_options(calibrate)
    calibrate.add_argument(
        "--config", help="a parameter file or preset, for the parameters that are not measured"
    )
    calibrate.add_argument("--json", action="store_true", help="print the result as JSON")
    calibrate.set_defaults(handler=_run_calibration)
    precompile = subparsers.add_parser(
        "precompile", help="fill the kernel cache of a robot or an image"
    )
    precompile.add_argument(
        "--host-only",
        action="store_true",
        help="compile for this CPU alone, without the portable kernels that other CPUs load",
    )
    precompile.set_defaults(handler=_run_precompilation)
    node = subparsers.add_parser("node", help="start one ROS node")
    node.add_argument("name", choices=NODES)
    node.add_argument(
        "node_args",
        nargs=argparse.REMAINDER,
        help=f"[{SIMULATED_FLAG}] [--ros-args ...]; {SIMULATED_FLAG} selects the simulator's "
        "faster executor, which is not for a real robot",
    )
    node.set_defaults(handler=_start_node)
    return parser


def _describe_missing_module(error: ModuleNotFoundError, required_extra: str) -> str:
    """Return installation advice for a missing module. The subcommand needs `required_extra`."""
    name = error.name or ""
    module = name.partition(".")[0]
    if name == "rclpy.event_handler":
        return f"this ROS 2 has no {name}; the nodes need Jazzy or Kilted"
    if name != module or not name:  # the package is installed, but broken or another version
        return "".join(["an import failed:\n", *traceback.format_exception(error)]).rstrip()
    if module == "rclpy" or module.endswith(("_msgs", "_interfaces")):
        return f"{module} is not installed; source your ROS 2 setup file, or add the [ros] extra"
    for extra, modules in EXTRAS.items():
        if module in modules:
            extra = max(extra, required_extra, key=list(EXTRAS).index)
            return (
                f"{module} is not installed; pip install '.[{extra}]', or '.[all]', in the project"
            )
    return f"{module} is not installed; reinstall this package with pip"


def main(argv: Sequence[str] | None = None) -> int:
    args, exit_code = _create_parser().parse_args(argv), EXIT_BAD_INPUT
    try:
        return int(args.handler(args))
    except InputError as error:
        message = str(error)
    except ModuleNotFoundError as error:
        message = _describe_missing_module(error, args.extra)
    except ChildProcessError as error:
        message, exit_code = str(error), EXIT_FAILURE
    except OSError as error:
        message = (
            f"{error.filename}: {error.strerror}; check the path" if error.filename else str(error)
        )
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python would exit with 1, which is reserved for a collision
        traceback.print_exc()
        return EXIT_FAILURE
    print(f"nsc: {message}", file=sys.stderr)
    return exit_code
