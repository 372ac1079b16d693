"""Lockstep execution of the simulator, policy and safety filters, without ROS."""

import time
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from node_models.policy.protocol import Commands, Policy
from node_safety_controller.filter import SafetyFilter
from node_safety_controller.fleet import Fleet
from node_safety_controller.result import TickRecord

from ..gui.scene import collect_solids
from ..gui.window import Window
from ..scenario.loader import Scenario
from ..tasks.task import Readings
from .simulation import Simulation


class Episode(NamedTuple):
    summary: dict[str, Any]
    animation: dict[str, Any]


def feed_listed_obstacles(
    safety_filter: SafetyFilter, index: int, sim: Simulation, readings: Readings
) -> None:
    """Pass `safety_filter` the obstacles and peers that the topics of robot `index` would carry."""
    t, sources = sim.time, safety_filter.config.sources
    if "obstacles" in sources and readings.posts is not None:
        safety_filter.update_obstacles(t, readings.posts)
    if "peers" in sources and readings.peers is not None:
        sim.peer_channel.deliver(t, readings.peers, index, safety_filter)


def _filter_commands(
    fleet: Fleet, sim: Simulation, readings: Readings, nominal: Commands
) -> Commands:
    """Run one tick of every robot's filter, record the decisions, and return the commands."""
    t = sim.time
    if readings.scans:
        ranges = np.array(list(readings.scans.values()))
        fleet.update_scans(t, ranges, *sim.scan_geometry, robots=list(readings.scans))
    for index in range(len(fleet)):
        feed_listed_obstacles(fleet[index], index, sim, readings)
    start_time = time.perf_counter()
    twists, _ = fleet.step(
        t, readings.poses, readings.twists, nominal.twists, steer=nominal.steering_angles
    )
    mean_duration = (time.perf_counter() - start_time) / len(fleet)
    results = [fleet.result(index) for index in range(len(fleet))]
    for index, nominal_command in enumerate(nominal.twists.tolist()):
        tick = TickRecord(t, nominal_command, results[index], mean_duration)
        sim.metrics.add_decision(index, tick)
    if nominal.steering_angles is None:
        return Commands(twists)
    return Commands(twists, np.array([result.steer for result in results]))


def run_episode(
    scenario: Scenario,
    seed: int,
    filtered: bool = True,
    detailed: bool = False,
    window: bool = False,
    policy: Policy | None = None,
) -> Episode:
    """Run one episode, and return its summary and animation.

    `detailed` adds scans and tick records to the animation. `window` opens a viewer and runs in
    real time. `policy` replaces the scenario's source of nominal commands.
    """
    configs = [scenario.get_config(index) for index in range(len(scenario.robots))]
    # Peers learn of each other through the simulated channel, with its losses and latency.
    fleet = Fleet(configs, threads=1, exchange_state=False) if filtered else None
    with closing(Simulation(scenario, seed)) as sim, ExitStack() as stack:
        viewer = stack.enter_context(closing(Window())) if window else None
        command_source = sim.task.create_command_source(policy)
        event_log = sim.metrics.event_log
        sim.metrics.detailed = detailed
        wall_start_time = time.monotonic()
        while not sim.is_finished(scenario.spec.duration):
            t, readings = sim.time, sim.read_sensors()
            commands = command_source(t, readings)
            sim.peer_channel.nominal_commands = commands.twists
            if fleet:
                commands = _filter_commands(fleet, sim, readings, commands)
            for index, twist in enumerate(commands.twists.tolist()):
                sim.actuators.send_command(t, index, twist, commands.get_steering_angle(index))
            sim.advance()
            if viewer:
                viewer.show(collect_solids(sim))
                time.sleep(max(wall_start_time + sim.time - time.monotonic(), 0.0))
        counts = {"interventions": event_log.interventions, "fault_ticks": event_log.fault_ticks}
        summary = sim.metrics.get_summary() | counts | {"faults": dict(event_log.faults)}
        return Episode(summary, sim.metrics.get_animation())
