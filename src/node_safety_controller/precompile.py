"""`nsc precompile`: fills the kernel cache, so that no later start compiles."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from .calibration.response_model import INDEPENDENT, simulate_response
from .config.parameters import load_config
from .core.warmup import FEATURES, load_feature
from .errors import InputError
from .filter import SafetyFilter
from .fleet import Fleet
from .jit.cache import PORTABLE_CPU, get_cache_store


def compile_kernels() -> None:
    """Compile every kernel of `SafetyFilter`, `Fleet` and the calibration."""
    for feature in FEATURES:
        load_feature(feature, SafetyFilter)
    Fleet([load_config("holonomic")])
    samples = np.zeros((1, 4))
    valid_mask, peak_speeds, parameters = np.ones(1, np.bool_), np.ones(2), np.zeros((2, 5))
    simulate_response(samples, samples, valid_mask, peak_speeds, INDEPENDENT, parameters)


def fill_cache(compile_steps: Sequence[Callable[[], None]], host_only: bool) -> Path:
    """Run `compile_steps` for this CPU and, unless `host_only`, for the architecture's baseline.

    Return the cache directory. Raises InputError if it cannot be written, and ChildProcessError if
    the baseline compilation fails.
    """
    store = get_cache_store()
    store.accepts_portable = False
    with ExitStack() as stack:
        portable_process = None
        if not host_only:  # Numba has one target CPU for each process
            command = [sys.executable, "-m", "node_safety_controller", "precompile", "--host-only"]
            environment = os.environ | {"NUMBA_CPU_NAME": PORTABLE_CPU, "NUMBA_CPU_FEATURES": ""}
            portable_process = stack.enter_context(
                subprocess.Popen(
                    command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
                )
            )
            stack.callback(portable_process.terminate)
        for compile_step in compile_steps:
            compile_step()
        if store.write_error:
            raise InputError(f"{store.directories[-1]}: the kernel cache is incomplete")
        if portable_process:
            error_output = portable_process.communicate()[1].decode(errors="replace")
            if portable_process.returncode:
                raise ChildProcessError(f"the portable compilation failed:\n{error_output}")
    return store.directories[-1]
