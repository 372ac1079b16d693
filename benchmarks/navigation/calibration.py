"""Parameter errors of `nsc calibrate` on simulated bases from the set that the filter assumes.

python -m benchmarks.navigation.calibration [BASE_COUNT]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from node_safety_controller import InputError
from node_safety_controller.calibration.report import calibrate_base

sys.path.append(str(Path(__file__).parents[2] / "test"))
from simulated_base import SimulatedBase, get_arc_steps, get_separate_steps, record_states

LIMIT_KEYS = ("max_accel", "max_decel", "max_yaw_accel")
# The name of each error, and the sign of an unsafe one.
COLUMNS = {"min_delay, ms": 1, "delay, ms": -1} | {f"{key}, %": 1 for key in LIMIT_KEYS}


def sample_base(rng: np.random.Generator, varies: bool) -> SimulatedBase:
    dead_time, speed = rng.uniform(0.0, 0.3), rng.uniform(0.3, 2.0)
    return SimulatedBase(
        dead_times=(dead_time, dead_time + varies * rng.uniform(0.02, 0.15)),
        lag=rng.choice([0.0, rng.uniform(0.0, 0.15)]),
        max_speed=speed,
        max_accel=speed * rng.uniform(0.7, 3.0),
        max_decel=speed * rng.uniform(0.7, 4.0),
        max_yaw_accel=rng.uniform(1.5, 6.0),
        coupling=rng.choice(["independent", "per_wheel", "proportional"]),
    )


def measure_errors(seed: int, varies: bool, on_arcs: bool) -> list[float]:
    """Return the errors in COLUMNS for one base, and the CPU time. Raises InputError."""
    base = sample_base(rng := np.random.default_rng(seed), varies)
    states = base.simulate_states(get_arc_steps if on_arcs else get_separate_steps, rng)
    recording = record_states(states, rng, rate=rng.choice([20, 30, 50]))
    with tempfile.TemporaryDirectory() as directory:
        bag, start_time = recording.write(Path(directory, "bag")), time.process_time()
        estimated = calibrate_base(bag, {})["parameters"]["robot"]
    return [
        1e3 * (estimated["min_delay"] - base.dead_times[0] - base.lag),
        1e3 * (estimated["delay"] - base.dead_times[1] - base.lag),
        *(100 * (estimated.get(key, np.nan) / getattr(base, key) - 1) for key in LIMIT_KEYS),
        time.process_time() - start_time,
    ]


def main() -> None:
    base_count = int(sys.argv[1]) if sys.argv[1:] else 80
    groups = [(varies, on_arcs) for on_arcs in (False, True) for varies in (False, True)]
    for group_index, (varies, on_arcs) in enumerate(groups):
        rows = []
        print(f"{'varying' if varies else 'constant'} delay, {'arcs' if on_arcs else 'one axis'}")
        for seed in range(group_index, base_count, len(groups)):
            try:
                rows.append(measure_errors(seed, varies, on_arcs))
            except InputError as error:
                print(f"  seed {seed} was refused: {error}")
        columns = COLUMNS | {"CPU time, s": 0}
        for (name, unsafe_sign), errors in zip(columns.items(), np.transpose(rows), strict=True):
            minimum, median, maximum = np.quantile(errors, (0.0, 0.5, 1.0))
            print(
                f"  {name:18} min {minimum:6.1f}  median {median:6.1f}  max {maximum:6.1f}  "
                f"unsafe {(unsafe_sign * errors > 0).sum()} of {len(errors)}"
            )


if __name__ == "__main__":
    main()
