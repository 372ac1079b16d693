"""Offline replay of a bag through the safety filter and an optional policy, without ROS."""
