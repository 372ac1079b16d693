"""The message types that can be read and written.

They are the standard ROS types, whose layout is the same in every distribution. The definitions
embedded in a bag are never used: decoding with them would execute code generated from the bag.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

ODOMETRY = ("nav_msgs/msg/Odometry",)
SCAN = ("sensor_msgs/msg/LaserScan",)
CLOUD = ("sensor_msgs/msg/PointCloud2",)
TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
COMMAND_TYPES = {  # by the filter's command_type
    "twist": "geometry_msgs/msg/Twist",
    "twist_stamped": "geometry_msgs/msg/TwistStamped",
    "ackermann": "ackermann_msgs/msg/AckermannDriveStamped",
}
COMMANDS = tuple(COMMAND_TYPES.values())

_ACKERMANN_FIELDS = ("steering_angle", "steering_angle_velocity", "speed", "acceleration", "jerk")
_EXTRA_DEFINITIONS = {
    **dict.fromkeys(TRANSFORMS, "geometry_msgs/TransformStamped[] transforms"),
    "ackermann_msgs/msg/AckermannDrive": "\n".join(f"float32 {name}" for name in _ACKERMANN_FIELDS),
    COMMAND_TYPES["ackermann"]: "std_msgs/Header header\nackermann_msgs/AckermannDrive drive",
}


@cache
def get_message_typestore(encoding: str) -> Any:
    """Return the typestore for `encoding`, which is "cdr" or "ros1"."""
    typestore = get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.ROS2_JAZZY)
    for name, definition in _EXTRA_DEFINITIONS.items():
        if name not in typestore.types:
            typestore.register(get_types_from_msg(definition, name))
    return typestore


def _get_default_factory(encoding: str, node_type: Nodetype, detail: Any) -> Callable[[], Any]:
    if node_type is Nodetype.NAME:
        return create_message_factory(detail, encoding)
    if node_type is Nodetype.BASE:
        return {"string": str, "bool": bool, "float32": float, "float64": float}.get(detail[0], int)
    (element_node_type, element_type), length = detail
    if element_node_type is Nodetype.NAME or element_type[0] == "string":
        return list
    return partial(np.zeros, length if node_type is Nodetype.ARRAY else 0, element_type[0])


@cache
def create_message_factory(name: str, encoding: str = "cdr") -> Callable[..., Any]:
    """Return a constructor of message type `name`. As in ROS, omitted fields are zero or empty."""
    typestore = get_message_typestore(encoding)
    defaults = [
        (key, _get_default_factory(encoding, *field_type))
        for key, field_type in typestore.fielddefs[name][1]
    ]
    message_class = typestore.types[name]
    return lambda **fields: message_class(
        *[fields[key] if key in fields else create_default() for key, create_default in defaults]
    )
