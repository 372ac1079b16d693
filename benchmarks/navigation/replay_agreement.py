"""The fraction of the live filters' commands that replay reproduces to within 0.001.

The control replays the same bag with an incorrect `margin` and `robot.delay`.

python -m benchmarks.navigation.replay_agreement [SCENARIO ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from node_safety_controller import load_config
from sim_bridge.replay.runner import replay_bag
from sim_bridge.report.output_files import get_filter_filename
from sim_bridge.scenario.loader import load_scenario

for name in sys.argv[1:] or ("chase", "swap", "doorway", "crowd", "overtake"):
    scenario, rows = load_scenario(name), []
    with tempfile.TemporaryDirectory() as output_directory:
        command = [
            sys.executable,
            "-m",
            "node_safety_controller",
            "run",
            name,
            "--out",
            output_directory,
        ]
        subprocess.run([*command, "--duration", "20"], capture_output=True)
        for index, robot in enumerate(scenario.robots):
            config_path = Path(output_directory, get_filter_filename(index % len(scenario.configs)))
            configs = (
                load_config(config_path),
                load_config(config_path, {"margin": 0.15, "robot.delay": 0.2}),
            )
            topics = {"odom": f"/{robot}/odom"}
            rows.append(
                [
                    replay_bag(Path(output_directory), config, topics)[0]["agreement"]
                    for config in configs
                ]
            )
    (agreement, control_agreement), min_agreement = np.mean(rows, axis=0), min(rows)[0]
    print(
        f"{name:9} {agreement:6.1%}; worst robot {min_agreement:6.1%}; "
        f"control {control_agreement:6.1%}"
    )
