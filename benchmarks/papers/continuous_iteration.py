"""Continuous iteration: identities, and maps fitted at 10 Hz and run at 50 Hz or with jitter."""

from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy.integrate import solve_ivp
from torch import Tensor

from benchmarks.common.tables import Table, parse_options
from node_models import Iteration

PERIOD, RATE_MULTIPLIER, DURATION, NOISE = 0.1, 5, 3.0, 0.001
SYSTEMS = {  # ((x, x') -> x'', warp count)
    "spring": (lambda x, v: -9.0 * (x - 0.2) - 0.5 * v, 0),
    "pendulum": (lambda x, v: -9.0 * np.sin(x) - 0.5 * v, 2),
}
Map = Callable[[Tensor, float], Tensor]  # (state, fraction of a step) -> next state


def integrate_system(force: Callable, initial_states: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Integrate x'' = force(x, x'); return shape (len(times), len(initial_states), 2)."""

    def compute_derivative(_: float, flat_state: np.ndarray) -> np.ndarray:
        x, v = flat_state.reshape(-1, 2).T
        return np.column_stack((v, force(x, v))).ravel()

    solution = solve_ivp(
        compute_derivative,
        (0, times[-1]),
        initial_states.ravel(),
        t_eval=times,
        rtol=1e-10,
        atol=1e-10,
    )
    return solution.y.T.reshape(len(times), -1, 2)


def check_identities(table: Table) -> None:
    x = np.linspace(0.0, 0.8, 81)[:, None]
    layer, x = Iteration.fit(x, x / (2 - x), warps=3), torch.from_numpy(x[1:])
    with torch.no_grad():
        table.add_metrics(
            "x / (2 - x)",
            identity=(layer(x, 0.0) - x).abs().max(),
            sum_of_steps=(layer(layer(x, 0.3), 0.9) - layer(x, 1.2)).abs().max(),
            whole_steps=(layer(layer(layer(x, 1), 1), 1) - layer(x, 3)).abs().max(),
            half_at_half=layer(torch.tensor([0.5]), 0.5) - 0.414214,
        )


def main() -> None:
    args, table = parse_options(__doc__, seed_count=5), Table(show_medians=True)
    _, axes = plt.subplots(1, len(SYSTEMS), figsize=(12, 4))
    check_identities(table)
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        rng = np.random.default_rng(seed)
        for axis, (system, (force, warp_count)) in zip(axes, SYSTEMS.items(), strict=True):
            observations = integrate_system(
                force, rng.uniform(-1.5, 1.5, (30, 2)), np.arange(0, DURATION, PERIOD)
            )
            observations = rng.normal(observations, NOISE)
            layer = Iteration.fit(
                observations[:-1].reshape(-1, 2), observations[1:].reshape(-1, 2), warp_count
            )
            # The baseline uses the same one-step map, and applies a fraction of its increment.
            maps: dict[str, Map] = {
                "continuous iteration": layer,
                "rescaled Euler step": lambda x, fraction, step_map=layer: (
                    x + fraction * (step_map(x, 1.0) - x)
                ),
            }
            initial_states = rng.uniform(-1.2, 1.2, (50, 2))
            step_count = round(DURATION / PERIOD * RATE_MULTIPLIER)
            clocks = {"50 Hz": np.ones(step_count), "jitter": rng.uniform(0.2, 1.8, step_count)}
            for clock, fractions in (
                (name, intervals / RATE_MULTIPLIER) for name, intervals in clocks.items()
            ):
                expected = integrate_system(
                    force, initial_states, times := PERIOD * fractions.cumsum()
                )
                for name, advance in maps.items():
                    states = [torch.from_numpy(initial_states)]
                    with torch.no_grad():
                        for fraction in fractions:
                            states.append(advance(states[-1], fraction))
                    predicted = torch.stack(states[1:]).numpy()
                    table.add_metrics(
                        f"{system}, {clock}, {name}",
                        rms=np.sqrt(np.square(predicted - expected).mean()),
                    )
                    if not seed and clock == "50 Hz":
                        axis.semilogy(
                            times, np.sqrt(np.square(predicted - expected).mean((1, 2))), label=name
                        )
            axis.set(title=system, xlabel="s", ylabel="RMS error at 50 Hz")
    axes[0].legend()
    table.print_and_save(args.out, "iterating")


if __name__ == "__main__":
    main()
