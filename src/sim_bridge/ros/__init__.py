"""ROS nodes of the simulator, limited to message conversion and timekeeping."""
