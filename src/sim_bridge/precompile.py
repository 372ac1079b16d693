"""Precompilation of the simulator's kernels, for `nsc precompile`."""

from .engine.episode import run_episode
from .scenario.loader import load_scenario


def compile_kernels() -> None:
    """Compile ray casting and the clearance measurement, for a fleet of one robot type."""
    run_episode(load_scenario("chase", changes={"duration": 0.1}), seed=0, filtered=False)
