"""The ROS nodes of this package, which only convert messages and supply the time."""
