"""Streaming readers for ROS 2 and ROS 1 bags, with no dependency on ROS."""

from .discovery import is_bag
from .reader import Bag, open_bag

__all__ = ["Bag", "is_bag", "open_bag"]
