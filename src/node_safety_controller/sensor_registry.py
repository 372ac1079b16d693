"""The types of sensor that the filter reads. To add one:

1. Subclass `RangeSource` for a sensor on the robot, which needs a mount and obstacle memory, or
   `DiscSource` for a list of obstacles. Register the class here.
2. Follow "Adding a sensor" in docs/architecture.md, for its parameters and messages.
"""

from .peers.peer_source import PeerSource
from .perception.cloud import CloudSource
from .perception.obstacle_sources import DiscSource, ObstacleSource
from .perception.scan import ScanSource

SOURCE_CLASSES: dict[str, type[DiscSource]] = {
    "peers": PeerSource,
    "obstacles": ObstacleSource,
    "scan": ScanSource,
    "cloud": CloudSource,
}
