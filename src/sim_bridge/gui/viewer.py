"""The subprocess of a `Window`, which draws the latest list of solids from standard input."""

import json
import os
import sys
import threading
import time
from collections import deque
from typing import Any

import numpy as np
import pybullet

from node_safety_controller.adapters.marker_types import CUBE, SPHERE

from .window import READY_MESSAGE


def _read_stdin(latest_line: deque[str]) -> None:
    for line in sys.stdin:
        latest_line.append(line)
    os._exit(0)


def _create_body(shape: int, size: list[float], rgba: list[float]) -> int:
    geometry_types = {CUBE: pybullet.GEOM_BOX, SPHERE: pybullet.GEOM_SPHERE}
    visual_shape = pybullet.createVisualShape(
        geometry_types.get(shape, pybullet.GEOM_CYLINDER),
        radius=size[0] / 2,
        halfExtents=[side / 2 for side in size],
        length=size[2],
        rgbaColor=rgba,
    )
    return int(pybullet.createMultiBody(baseVisualShapeIndex=visual_shape))


def _draw_solids(solids: list[Any], drawn_solids: dict[int, tuple[int, Any, Any]]) -> None:
    """Update the scene to `solids`. `drawn_solids` maps an index to (body, appearance, pose)."""
    for index in [index for index in drawn_solids if index >= len(solids)]:
        pybullet.removeBody(drawn_solids.pop(index)[0])
    for index, (_, shape, pose, size, rgba) in enumerate(solids):
        body, appearance, drawn_pose = drawn_solids.get(index, (-1, None, None))
        if appearance != (shape, size, rgba):
            if appearance:
                pybullet.removeBody(body)
            body, drawn_pose = _create_body(shape, size, rgba), None
        if drawn_pose != pose:
            orientation = pybullet.getQuaternionFromEuler((0.0, 0.0, sum(pose[2:])))
            pybullet.resetBasePositionAndOrientation(body, (*pose[:2], size[2] / 2), orientation)
        drawn_solids[index] = body, (shape, size, rgba), pose


def main() -> None:
    pybullet.connect(pybullet.GUI)
    pybullet.configureDebugVisualizer(pybullet.COV_ENABLE_GUI, False)
    print(READY_MESSAGE, flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    latest_line: deque[str] = deque(maxlen=1)
    threading.Thread(target=_read_stdin, args=(latest_line,), daemon=True).start()
    drawn_solids: dict[int, tuple[int, Any, Any]] = {}
    while pybullet.isConnected():
        if not latest_line:
            time.sleep(0.005)
            continue
        solids = json.loads(latest_line.pop())
        robot_positions = np.array([solid[2][:2] for solid in solids if solid[0] == "robots"])
        yaw, pitch, distance = 0.0, -60.0, 5.0 + 0.5 * np.ptp(robot_positions, axis=0).max()
        if drawn_solids:  # follow the robots, keeping the user's camera angle and distance
            yaw, pitch, distance = pybullet.getDebugVisualizerCamera()[8:11]
        pybullet.configureDebugVisualizer(pybullet.COV_ENABLE_RENDERING, False)
        _draw_solids(solids, drawn_solids)
        pybullet.resetDebugVisualizerCamera(
            distance, yaw, pitch, (*robot_positions.mean(axis=0), 0.0)
        )
        pybullet.configureDebugVisualizer(pybullet.COV_ENABLE_RENDERING, True)
        time.sleep(0.02)  # allow time to render the frame


if __name__ == "__main__":
    main()
