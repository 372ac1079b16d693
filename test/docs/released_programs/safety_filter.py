import numpy as np
from node_safety_controller import SafetyFilter, load_config

guard = SafetyFilter(load_config("holonomic"))
t = 0.0  # seconds, on any clock
guard.update_odometry(t, (0.0, 0.0, 0.0), (0.5, 0.0, 0.0))  # pose in odom; twist in the body frame
guard.update_scan(t, np.full(360, 3.0), -np.pi, np.pi / 180, 0.1, 12.0)
result = guard.step(t, (0.5, 0.0, 0.0))
print(result.command, result.status)
