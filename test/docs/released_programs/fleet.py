import numpy as np
from node_safety_controller import Fleet, load_config

fleet = Fleet([load_config("holonomic", {"sources": ["peers"]})] * 100)
poses = np.array([(x, y, 0.0) for x in range(0, 30, 3) for y in range(0, 30, 3)])  # in one frame
twists, wishes = np.zeros((100, 3)), np.tile((0.5, 0.0, 0.0), (100, 1))
commands, statuses = fleet.step(0.0, poses, twists, wishes)
print(commands[7], statuses[7], fleet.result(7).reason)
