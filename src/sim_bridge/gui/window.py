"""A viewer window. It runs in a subprocess, so it neither alters nor slows the simulation."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from node_safety_controller.errors import InputError

READY_MESSAGE = "the window is open"
NO_DISPLAY_HINT = "run in a desktop session, or open the report instead"


def check_display() -> None:
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        raise InputError(f"gui: DISPLAY is not set; {NO_DISPLAY_HINT}")


class Window:
    def __init__(self) -> None:
        """Start the viewer subprocess. Raises InputError if it cannot open a window."""
        self._viewer = viewer = subprocess.Popen(
            [sys.executable, "-m", "sim_bridge.gui.viewer"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # the viewer exits at the end of its standard input
        )
        assert viewer.stdin and viewer.stdout
        self._pipe = viewer.stdin
        with viewer.stdout:
            if not any(READY_MESSAGE in line for line in viewer.stdout):
                self.close()
                raise InputError(
                    f"gui: PyBullet could not open an OpenGL window; {NO_DISPLAY_HINT}"
                )

    def show(self, solids: Sequence[Any]) -> None:
        with suppress(BrokenPipeError):  # the user has closed the window
            print(json.dumps(solids), file=self._pipe, flush=True)

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._pipe.close()
        self._viewer.terminate()
        self._viewer.wait()
