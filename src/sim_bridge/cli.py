"""The `nsc run`, `nsc eval`, `nsc replay` and `nsc compare` subcommands."""

import argparse
import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from node_models.cli import SIMULATION_TRAINERS
from node_safety_controller.cli import (
    EXIT_BAD_INPUT,
    add_bag_options,
    create_bounded_parser,
    parse_key_value,
)
from node_safety_controller.errors import InputError
from node_safety_controller.signals import StopSignal

THRESHOLD_HELP = {
    "max": "fail if KEY in the second result is above N",
    "min": "fail if KEY in the second result is below N",
    "max-rise": "fail if KEY rises by more than N, or N%%, from the first result",
    "max-drop": "fail if KEY drops by more than N, or N%%, from the first result",
}


def add_subcommands(subparsers: Any) -> None:
    run_parser = subparsers.add_parser("run", help="run a scenario live, as ROS 2 nodes")
    eval_parser = subparsers.add_parser("eval", help="run episodes in lock step, without ROS")
    replay_parser = subparsers.add_parser(
        "replay", help="replay a bag through the filter, without ROS"
    )
    compare_parser = subparsers.add_parser(
        "compare", help="compare two results and check regression thresholds"
    )
    for parser in (run_parser, eval_parser):
        parser.add_argument("scenario", metavar="SCENARIO", help="a path, or a name such as swap")
        parser.add_argument(
            "--duration",
            type=create_bounded_parser(0.1, float),
            metavar="S",
            help="simulated time in s",
        )
        parser.add_argument(
            "--gui", action="store_true", help="show the simulation in PyBullet's window"
        )
    _add_set_option(
        run_parser,
        "KEY=VALUE",
        "override a scenario key, or a filter parameter such as filter.rate",
    )
    run_parser.set_defaults(handler=_run_scenario, extra="sim")

    eval_parser.add_argument(
        "--episodes", type=create_bounded_parser(1, int), default=10, metavar="N"
    )
    eval_parser.add_argument(
        "--seed", type=create_bounded_parser(0, int), metavar="N", help="seed of the first episode"
    )
    executor_group = eval_parser.add_mutually_exclusive_group()
    executor_group.add_argument(
        "--jobs",
        type=create_bounded_parser(1, int),
        metavar="N",
        help="number of worker processes (default: the CPU count)",
    )
    executor_group.add_argument(
        "--scheduler", metavar="ADDRESS", help="address of the Dask scheduler to run on"
    )
    eval_parser.add_argument(
        "--no-filter", action="store_true", help="send nominal commands to the motors unfiltered"
    )
    _add_set_option(
        eval_parser, "KEY=A,B", "sweep a scenario key, or a filter parameter such as filter.margin"
    )
    eval_parser.set_defaults(handler=_run_evaluation, extra="sim")

    add_bag_options(replay_parser)
    replay_parser.add_argument(
        "--config", required=True, help="the filter's parameter file, or a preset"
    )
    replay_parser.add_argument(
        "--policy", help="a checkpoint whose nominal commands replace the recorded ones"
    )
    replay_parser.add_argument(
        "--stationary",
        action="store_true",
        help="the robot was stationary and the bag has no odometry",
    )
    _add_set_option(
        replay_parser, "KEY=VALUE", "override a parameter, such as margin or policy.speed"
    )
    replay_parser.set_defaults(handler=_run_replay)

    for name in ("first", "second"):
        compare_parser.add_argument(
            name, type=Path, help="an output directory, or its summary.json"
        )
    for kind, help_text in THRESHOLD_HELP.items():
        options = {"action": "append", "default": [], "dest": kind}
        compare_parser.add_argument(
            f"--{kind}", type=parse_key_value, metavar="KEY=N", help=help_text, **options
        )
    compare_parser.set_defaults(handler=_run_comparison)

    for parser in (run_parser, eval_parser, replay_parser):
        parser.add_argument("--out", type=Path, metavar="DIR", help="output directory")
        parser.add_argument("--overwrite", action="store_true", help="replace the results in DIR")
    for parser in (run_parser, eval_parser, replay_parser, compare_parser):
        parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    # `nsc train` belongs to node_models, which cannot import the simulator.
    SIMULATION_TRAINERS["driver"] = _train_driver


def _add_set_option(parser: Any, metavar: str, help_text: str) -> None:
    parser.add_argument(
        "--set", type=parse_key_value, action="append", default=[], metavar=metavar, help=help_text
    )


def _train_driver(*args: Any) -> Any:
    from .engine.dagger import train_dagger

    return train_dagger(*args)


def _check_dependencies(args: argparse.Namespace, scenario: Any, *required_modules: str) -> None:
    """Check the required modules and the display once, instead of in every child process."""
    from .gui.window import check_display

    for module in (
        *(("torch", "torchdiffeq") if scenario.checkpoint else ()),
        "pybullet",
        *required_modules,
    ):
        if find_spec(module) is None:
            raise ModuleNotFoundError(name=module)
    if args.gui:
        check_display()


def _print_summary(
    args: argparse.Namespace, summary: dict[str, Any], output_directory: Path | None
) -> int:
    from .report.output_files import REPORT_FILE
    from .report.summary_text import describe_summary

    print(json.dumps(summary) if args.json else describe_summary(summary))
    if output_directory and not args.json:
        print(f"report: {(output_directory / REPORT_FILE).absolute()}")
    return 1 if summary.get("collisions") else 0


def _run_scenario(args: argparse.Namespace) -> int:
    from node_safety_controller.config.overrides import parse_overrides

    from .report.output_files import (
        BAG_DIRECTORY,
        REPORT_FILE,
        SUMMARY_FILE,
        create_run_directory,
        get_filter_filename,
        prepare_output_directory,
        stage_output,
    )
    from .ros.node_graph import create_recorded_graph
    from .ros.supervisor import run_graph
    from .scenario.loader import load_scenario
    from .scenario.placement import sample_layout

    scenario = load_scenario(args.scenario, changes=parse_overrides(args.set))
    sample_layout(scenario, scenario.spec.seed)
    _check_dependencies(args, scenario, "rclpy", "rosbags")
    output_names = (
        SUMMARY_FILE,
        REPORT_FILE,
        BAG_DIRECTORY,
        *map(get_filter_filename, range(len(scenario.configs))),
    )
    output_directory = prepare_output_directory(
        args.out or create_run_directory(scenario.path.stem), args.overwrite, output_names
    )
    stop_signal = StopSignal()
    with stage_output(output_directory) as staging_directory:
        nodes = create_recorded_graph(
            scenario, args.duration or scenario.spec.duration, staging_directory, args.gui
        )
        nodes[0].parameters["set"] = ["=".join(pair) for pair in args.set] or None
        failure = run_graph(nodes, stop_signal, (staging_directory / SUMMARY_FILE).exists)
        has_summary = (staging_directory / SUMMARY_FILE).exists()
    if failure and failure[1] == EXIT_BAD_INPUT:  # the node has already printed the error
        return EXIT_BAD_INPUT
    if failure:
        raise ChildProcessError(f"the {failure[0]} node exited early with code {failure[1]}")
    exit_code = (
        _print_summary(
            args, json.loads((output_directory / SUMMARY_FILE).read_text()), output_directory
        )
        if has_summary
        else 0
    )
    return exit_code or (130 if stop_signal else 0)


def _run_evaluation(args: argparse.Namespace) -> int:
    from node_safety_controller.config.overrides import parse_sweep_values

    from .evaluation.episode_cache import EPISODE_CACHE_FILE, EpisodeCache, get_default_cache_path
    from .evaluation.runner import run_sweep
    from .evaluation.sweep import MAX_EPISODES, create_variants
    from .report.output_files import prepare_output_directory, write_results

    grid = parse_sweep_values(args.set)
    if "seed" in grid:
        raise InputError("--set seed: choose seeds with --seed and --episodes")
    if args.gui and args.scheduler:
        raise InputError("--gui: requires local execution; remove --scheduler")
    fixed_overrides = {"duration": args.duration} if args.duration else {}
    variants = create_variants(args.scenario, fixed_overrides, grid, not args.no_filter, args.seed)
    if (episode_count := len(variants) * args.episodes) > MAX_EPISODES:
        raise InputError(
            f"--episodes: the total of {episode_count:,} is over the limit of {MAX_EPISODES:,}"
        )
    for variant in variants:
        _check_dependencies(args, variant.scenario)
    output_directory = prepare_output_directory(args.out, args.overwrite) if args.out else None
    first_seed = variants[0].scenario.spec.seed if args.seed is None else args.seed
    cache_path = (
        output_directory / EPISODE_CACHE_FILE
        if output_directory
        else get_default_cache_path(variant.key for variant in variants)
    )
    summary, animation = run_sweep(
        variants,
        seeds := range(first_seed, first_seed + args.episodes),
        jobs=1 if args.gui else args.jobs or os.cpu_count() or 1,
        scheduler=args.scheduler,
        cache=(cache := EpisodeCache(None if args.gui else cache_path)),
        animated=bool(output_directory),
        show_window=args.gui,
    )
    if output_directory:
        write_results(output_directory, summary, animation)
    elif all(seed in seeds for _, seed in cache.rows):  # otherwise a longer sweep needs the cache
        cache.discard()
    return _print_summary(args, summary, output_directory)


def _run_replay(args: argparse.Namespace) -> int:
    from node_safety_controller.config.overrides import parse_overrides, split_by_prefix
    from node_safety_controller.config.parameters import load_config

    from .replay.runner import replay_bag
    from .report.output_files import (
        MCAP_FILE,
        REPORT_FILE,
        SUMMARY_FILE,
        prepare_output_directory,
        stage_output,
        write_results,
    )

    policy_options, overrides = split_by_prefix(parse_overrides(args.set), "policy.")
    if policy_options and not args.policy:
        raise InputError(f"--set policy.{min(policy_options)}: requires a policy; add --policy")
    replay_arguments = (
        args.bag,
        load_config(args.config, overrides),
        dict(args.topic),
        args.stationary,
    )
    if not args.out:
        return _print_summary(
            args, replay_bag(*replay_arguments, args.policy, policy_options)[0], None
        )
    if args.bag.resolve() in (args.out.resolve(), (args.out / MCAP_FILE).resolve()):
        raise InputError(f"{args.bag}: the output would modify this bag; choose another --out")
    with stage_output(
        prepare_output_directory(args.out, args.overwrite, (SUMMARY_FILE, REPORT_FILE, MCAP_FILE))
    ) as staging_directory:
        summary, animation = replay_bag(
            *replay_arguments, args.policy, policy_options, staging_directory / MCAP_FILE
        )
        write_results(staging_directory, summary, animation)
    return _print_summary(args, summary, args.out)


def _run_comparison(args: argparse.Namespace) -> int:
    from .evaluation.comparison import (
        Threshold,
        compare_summaries,
        describe_comparison,
        read_summary,
    )

    thresholds = [Threshold(kind, *pair) for kind in THRESHOLD_HELP for pair in vars(args)[kind]]
    comparison = compare_summaries(read_summary(args.first), read_summary(args.second), thresholds)
    names = (str(args.first), str(args.second))
    print(json.dumps(comparison) if args.json else describe_comparison(comparison, names))
    return 0 if comparison["passed"] else 1
