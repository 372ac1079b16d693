"""One `Fleet` tick, including the neighbor search, against one ORCA step in C++."""

import time
from collections import defaultdict

import numpy as np
import pyrvo

from benchmarks.common.orca import NEIGHBOR_LIMITS, create_scenario
from benchmarks.common.timing import (
    format_speedup,
    format_times,
    label_percentiles,
    print_heading,
    print_row,
)
from node_safety_controller import Config, Fleet
from node_safety_controller.array_types import Array
from sim_bridge.physics.actuators import Actuators, rotate_vectors

DURATION = 6.0
ORCA_NEIGHBOR_LIMITS = {"ORCA, as in fleet.py": NEIGHBOR_LIMITS, "ORCA, 10 neighbors": (3.0, 10)}


def time_orca_step(
    rvo: pyrvo.RVOSimulator, positions: Array, velocities: Array, preferred_velocities: Array
) -> float:
    """Return the duration in s of one ORCA step, excluding the state transfer from Python."""
    for i, values in enumerate(
        zip(
            *(array.tolist() for array in (positions, velocities, preferred_velocities)),
            strict=True,
        )
    ):
        rvo.set_agent_position(i, values[0])
        rvo.set_agent_velocity(i, values[1])
        rvo.set_agent_pref_velocity(i, values[2])
    start_time = time.perf_counter()
    rvo.do_step()
    return time.perf_counter() - start_time


def measure_ticks(config: Config, robot_count: int) -> tuple[dict[str, Array], float]:
    """Return the tick times in s by implementation, and the mean fraction of interventions.

    There is one robot per 2 m², each with a random goal. Every implementation receives the states
    of the first fleet.
    """
    rng = np.random.default_rng(robot_count)
    grid_size = int(np.ceil(robot_count**0.5))
    period = 1.0 / config.rate
    cells = np.column_stack(np.divmod(np.arange(robot_count), grid_size))
    positions = (cells + rng.uniform(-0.3, 0.3, (robot_count, 2))) * 2**0.5
    goals = rng.permutation(positions)
    poses = np.c_[positions, rng.uniform(-np.pi, np.pi, robot_count)]
    rates, actuators = np.zeros((robot_count, 3)), Actuators([config.robot], robot_count, 0.5)
    config_without_guidance = config.model_copy(update={"guidance": False})
    fleets = {
        "One thread": Fleet([config] * robot_count, threads=1),
        "All cores": Fleet([config] * robot_count),
        "One thread, no guidance": Fleet([config_without_guidance] * robot_count, threads=1),
    }
    orca_simulators = {name: pyrvo.RVOSimulator() for name in ORCA_NEIGHBOR_LIMITS}
    times = defaultdict(list)
    intervention_fractions = []
    for name, rvo in orca_simulators.items():
        rvo.set_time_step(period)
        for position in positions.tolist():
            rvo.add_agent(
                position, *ORCA_NEIGHBOR_LIMITS[name], 2.0, 2.0, 0.25, config.robot.max_speed
            )
    for t in np.arange(0.0, DURATION, period):
        preferred_velocities = goals - poses[:, :2]
        preferred_velocities /= np.maximum(np.hypot(*preferred_velocities.T), 1.0)[:, None]
        step_inputs = (
            poses,
            rotate_vectors(rates, -poses[:, 2]),
            rotate_vectors(
                np.c_[preferred_velocities, 0 * preferred_velocities[:, 0]], -poses[:, 2]
            ),
        )
        outputs = {}
        for name, fleet in fleets.items():
            start_time = time.perf_counter()
            outputs[name] = fleet.step(t, *step_inputs)
            times[name].append(time.perf_counter() - start_time)
        for name, rvo in orca_simulators.items():
            times[name].append(
                time_orca_step(rvo, poses[:, :2], rates[:, :2], preferred_velocities)
            )
        commands, statuses = outputs["One thread"]
        assert (commands == outputs["All cores"][0]).all()
        intervention_fractions.append(np.mean([status.is_intervention for status in statuses]))
        for index, command in enumerate(commands.tolist()):
            actuators.send_command(t, index, command)
        rates += actuators.compute_accelerations(t, period, poses, rates) * period
        poses += rates * period
    return {name: np.array(samples[1:]) for name, samples in times.items()}, float(
        np.mean(intervention_fractions)
    )


def main() -> None:
    print_heading(
        "Robots",
        "Interventions",
        "Method",
        label_percentiles("Tick (ms)"),
        "p50 per robot (µs)",
        label_percentiles("Ratio to ORCA"),
    )
    config = create_scenario("holonomic", fleet={"sources": ["peers"]}, trips={}).configs[0]
    for robot_count in (100, 1024, 10_000):
        times, intervention_fraction = measure_ticks(config, robot_count)
        for name, samples in times.items():
            time_per_robot = f"{np.median(samples) / robot_count * 1e6:.1f}"
            time_ratio = format_speedup(samples, times["ORCA, as in fleet.py"])
            print_row(
                f"{robot_count:,}",
                f"{intervention_fraction:.0%}",
                name,
                format_times(samples, 1e-3),
                time_per_robot,
                time_ratio,
            )


if __name__ == "__main__":
    main()
