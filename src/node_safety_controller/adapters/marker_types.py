"""The constants of visualization_msgs/Marker, importable without ROS or Numba."""

CUBE, SPHERE, CYLINDER, LINE_STRIP, TEXT = 1, 2, 3, 4, 9  # Marker.type values
ADD, DELETE = 0, 2  # Marker.action values
