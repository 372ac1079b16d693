"""The ROS nodes of this package, limited to message conversion and timing."""
