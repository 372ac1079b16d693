"""Command-line options and the results table of the model experiments."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch


def parse_options(
    description: str | None,
    seed_count: int = 3,
    double_precision: bool = True,
    **path_arguments: str,
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name, help_text in path_arguments.items():
        parser.add_argument(name, type=Path, help=help_text)
    parser.add_argument("--seeds", type=int, default=seed_count, help="number of seeds")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="output directory")
    torch.set_num_threads(1)
    if double_precision:
        torch.set_default_dtype(torch.float64)  # float32 cannot resolve h >= -1e-6
    return parser.parse_args()


class Table:
    """Per-method metrics over the seeds. A metric whose name starts with "min" shows its range."""

    def __init__(self, show_medians: bool = False) -> None:
        self.show_medians = show_medians
        self.rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add_metrics(self, method: str, **metrics: Any) -> None:
        for name, value in metrics.items():
            self.rows[method][name].append(float(value))

    def _format_cell(self, key: str, values: list[float]) -> str:
        if self.show_medians:
            return f"{np.median(values):.4g} ({min(values):.4g} to {max(values):.4g})"
        if key[:3] == "min":
            return f"{min(values):.1e} to {max(values):.1e}"
        return f"{np.mean(values):.4g} ± {np.std(values):.2g}"

    def print_and_save(self, output_directory: Path, name: str) -> None:
        """Print the table, and save it as `name`.json and the current plot as `name`.png."""
        for method, metrics in self.rows.items():
            cells = [f"{key} {self._format_cell(key, values)}" for key, values in metrics.items()]
            print(f"{method:42}", *(f"{cell:28}" for cell in cells))
        output_directory.mkdir(parents=True, exist_ok=True)
        (output_directory / f"{name}.json").write_text(json.dumps(self.rows, indent=1))
        plt.savefig(output_directory / f"{name}.png", dpi=90, bbox_inches="tight")
        print(f"wrote {output_directory / name}.png")
