import numpy as np
from node_safety_controller.ros.filter_node import run


def tether(x, y, yaw):  # stay within 4 m of the socket at (1, 2)
    return 4.0 - np.hypot(x - 1.0, y - 2.0)


run({"tether": tether})  # python tether.py --ros-args --params-file robot.yaml
