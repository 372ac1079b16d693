"""Converts between ROS-shaped data and the filter's inputs and outputs. Imports no rclpy."""
