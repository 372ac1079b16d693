"""Static modulators on random rotating figures: separation of appearance from angle."""

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.common.modulator_training import (
    Sample,
    compute_forecast,
    create_stages,
    estimate_state,
    train_model,
)
from benchmarks.common.tables import Table, parse_options

# IMAGE_SIZE is in pixels; TURN_FRAMES and HISTORY_FRAMES are per revolution and before a forecast.
IMAGE_SIZE, TURN_FRAMES, HISTORY_FRAMES, RUN_COUNT = 12, 16, 8, 400
COMMON_ARCHITECTURE = {
    "order": 1,
    "smoothing": 0,
    "history": HISTORY_FRAMES,
    "hidden": [96, 96],
    "activation": "tanh",
}
ARCHITECTURES = {
    "without": COMMON_ARCHITECTURE | {"latent": 10, "recent": HISTORY_FRAMES},
    "static modulators": COMMON_ARCHITECTURE
    | {"latent": 4, "recent": HISTORY_FRAMES, "static_modulators": 6},
}
STAGES = create_stages((1000, 4, 0.003), (1500, TURN_FRAMES, 0.002))


def generate_images(rng: np.random.Generator, run_count: int, frame_count: int) -> Sample:
    """Render a bright and a dimmer Gaussian blob, with per-run distance, width and brightness."""
    factors = rng.uniform((0.3, 0.15, 0.5, 0.0), (0.7, 0.3, 1.0, 0.5), (run_count, 4))
    distance, width, head_brightness, tail_brightness = factors.T[..., None, None]
    angle = (
        2 * np.pi * (rng.random((run_count, 1, 1)) + np.arange(frame_count)[:, None] / TURN_FRAMES)
    )
    axis = np.linspace(-1, 1, IMAGE_SIZE)
    pixels, center = (axis + 1j * axis[:, None]).ravel(), distance * np.exp(1j * angle)
    images = sum(
        brightness * np.exp(-0.5 * (abs(pixels - blob_center) / width) ** 2)
        for brightness, blob_center in ((head_brightness, center), (tail_brightness, -center))
    )
    return Sample(images, images, factors)


def main() -> None:
    args = parse_options(__doc__, seed_count=5, double_precision=False)
    table = Table(show_medians=True)
    test = generate_images(np.random.default_rng(999), 200, HISTORY_FRAMES + 4 * TURN_FRAMES)
    step_count = 4 * TURN_FRAMES
    rows = {"truth": test.ground_truth[0, HISTORY_FRAMES:]}
    for seed in range(args.seeds):
        data = generate_images(
            np.random.default_rng(seed), RUN_COUNT, HISTORY_FRAMES + TURN_FRAMES + 8
        ).observations
        for name, architecture in ARCHITECTURES.items():
            model = train_model(data, architecture, seed, stages=STAGES, batch=32)
            estimate = estimate_state(model, test.observations[:, :HISTORY_FRAMES])
            forecast = compute_forecast(model, estimate, step_count)
            errors = (
                np.square(forecast - test.ground_truth[:, HISTORY_FRAMES:]).mean((0, 2))
                / test.ground_truth.var()
            )
            table.add_metrics(
                name,
                first_turn=errors[:TURN_FRAMES].mean(),
                fourth_turn=errors[-TURN_FRAMES:].mean(),
            )
            rows.setdefault(name, forecast[0])
        swapped = compute_forecast(
            model, estimate._replace(static=estimate.static.roll(-1, 0)), step_count
        )
        rows.setdefault("with the next row's modulators", swapped[0])
        # Total brightness is independent of the angle, so it should follow the modulator.
        brightness = swapped[:, :TURN_FRAMES].mean((1, 2))
        true_brightness = test.ground_truth.mean((1, 2))
        table.add_metrics(
            "brightness after a swap, correlation with",
            modulators=np.corrcoef(brightness, np.roll(true_brightness, -1))[0, 1],
            state=np.corrcoef(brightness, true_brightness)[0, 1],
        )
    rows["another figure"] = test.ground_truth[1, HISTORY_FRAMES:]
    _, axes = plt.subplots(len(rows), figsize=(12, 6), layout="constrained")
    for axis, (name, frames) in zip(axes, rows.items(), strict=True):
        axis.imshow(
            np.hstack(list(frames[::5].reshape(-1, IMAGE_SIZE, IMAGE_SIZE))), "gray", vmin=0, vmax=1
        )
        axis.set(title=name, xticks=[], yticks=[])
    table.print_and_save(args.out, "rotating")


if __name__ == "__main__":
    main()
