"""The marker builder for rclpy's message classes."""

from geometry_msgs.msg import Point
from visualization_msgs.msg import Marker

from ..adapters.markers import MarkerBuilder

MARKER_BUILDER = MarkerBuilder(Marker, Point)
