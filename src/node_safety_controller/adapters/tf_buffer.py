"""Coordinate transforms from TFMessage-shaped data, from either ROS or a bag."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..array_types import Array
from ..model.transforms import compute_rotation_matrix

MAX_FRAMES = 10_000
MAX_DEPTH = 100
MAX_SAMPLES = 128  # per frame


def compute_yaw(quaternion: Any) -> float:
    """Return the heading of the rotated x axis in rad; NaN for an all-zero quaternion."""
    x, y, z, w = quaternion.x, quaternion.y, quaternion.z, quaternion.w
    if not (x or y or z or w):
        return math.nan
    return math.atan2(2.0 * (w * z + x * y), w * w + x * x - y * y - z * z)


def get_stamp(header: Any) -> float:
    """Return the header stamp in s, which is 0 if unset."""
    return float(header.stamp.sec + header.stamp.nanosec * 1e-9)


def is_static_topic(topic: str) -> bool:
    return "static" in topic.rpartition("/")[2]


class _Link:
    """The recent transforms from one frame to its parent."""

    def __init__(self, parent: str) -> None:
        self.parent = parent
        self.update_time = math.inf  # s, from which the timeout runs; inf for a static transform
        self.update_count = 0
        self._samples: deque[tuple[float, Any]] = deque(maxlen=MAX_SAMPLES)  # (stamp, transform)
        self._cache: tuple[Any, Array] | None = None  # (transform, matrix)

    def add_sample(self, stamp: float, transform: Any, t: float | None, stamped: bool) -> None:
        last_stamp = self._samples[-1][0] if self._samples else -math.inf
        if t is None or stamp < last_stamp:
            self._samples.clear()
        self._samples.append((stamp, transform))
        self.update_count += stamp != last_stamp or not stamp
        if t is None:
            self.update_time = math.inf
        else:  # a localizer stamps its transform in the future, which must not delay the timeout
            self.update_time = min(t, stamp) if stamp and stamped else t

    def get_matrix(self, stamp: float) -> Array:
        """Return the 4 x 4 matrix of the sample nearest to `stamp`, or of the latest if it is 0."""
        nearest_stamp, transform = self._samples[-1]
        if 0.0 < stamp < nearest_stamp:
            transform = min(reversed(self._samples), key=lambda sample: abs(sample[0] - stamp))[1]
        if self._cache is None or self._cache[0] is not transform:
            matrix, translation = np.eye(4), transform.translation
            matrix[:3, :3] = compute_rotation_matrix(transform.rotation)
            matrix[:3, 3] = translation.x, translation.y, translation.z
            self._cache = transform, matrix
        return self._cache[1]


class TransformBuffer:
    """The recent transforms of each frame, with their stamps."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}  # by child frame

    def update(
        self, transforms: Iterable[Any], t: float | None = None, stamped: bool = True
    ) -> None:
        """Store `transforms`, received at `t`. If `t` is None, they are static and never expire.

        If `stamped` is false, their stamps use another clock than `t`.
        """
        for message in transforms:
            child, parent = message.child_frame_id.lstrip("/"), message.header.frame_id.lstrip("/")
            link = self._links.get(child)
            if link is None and len(self._links) >= MAX_FRAMES:
                continue
            if link is None or link.parent != parent:
                link = self._links[child] = _Link(parent)
            link.add_sample(get_stamp(message.header), message.transform, t, stamped)

    def rewind(self, t: float) -> None:
        """Handle a clock jump back to `t`, so that no timeout starts later than `t`."""
        for link in self._links.values():
            if link.update_time < math.inf:
                link.update_time = min(link.update_time, t)

    def lookup(self, target: str, source: str, stamp: float = 0.0) -> Array | None:
        """Return the 3 x 4 transform from frame `source` to `target`, or None if unconnected.

        Each link has its value nearest to `stamp`, or its latest value if `stamp` is 0.
        """
        if (chains := self._find_chains(target, source)) is None:
            return None
        target_to_common, source_to_common = (
            self._compose_transforms(chain[:-1], stamp) for chain in chains
        )
        if not np.isfinite(source_to_common + target_to_common).all():
            return None
        return np.linalg.solve(target_to_common, source_to_common)[:3].astype(np.float64)

    def find_expired_link(
        self, target: str, source: str, min_time: float, is_mount: bool = False
    ) -> tuple[str, str] | None:
        """Return (child, parent) of a link between two frames, last updated before `min_time`.

        If `is_mount`, both frames are on the robot, and a link that was published once is static.
        """
        for chain in self._find_chains(target, source) or ():
            for frame in chain[:-1]:
                link = self._links[frame]
                if link.update_time < min_time and not (is_mount and link.update_count == 1):
                    return frame, link.parent
        return None

    def is_attached(self, target: str, source: str, fixed_frame: str) -> bool:
        """Return whether two frames are connected, but not via `fixed_frame` or its ancestors."""
        if (chains := self._find_chains(target, source)) is None:
            return False
        ancestors = self._list_ancestors(fixed_frame)
        if source.lstrip("/") in ancestors or target.lstrip("/") in ancestors:  # an inverted tree
            ancestors = ancestors[:1]
        return set(ancestors).isdisjoint(chains[0] + chains[1])

    def _find_chains(self, target: str, source: str) -> tuple[list[str], list[str]] | None:
        """Return the frames from `target` and from `source` to their common ancestor, inclusive."""
        target_chain, source_chain = self._list_ancestors(target), self._list_ancestors(source)
        common_frame = next((frame for frame in source_chain if frame in target_chain), None)
        if common_frame is None:
            return None
        return (
            target_chain[: target_chain.index(common_frame) + 1],
            source_chain[: source_chain.index(common_frame) + 1],
        )

    def _list_ancestors(self, frame: str) -> list[str]:
        chain = [frame.lstrip("/")]
        while chain[-1] in self._links and len(chain) < MAX_DEPTH:
            chain.append(self._links[chain[-1]].parent)
        return chain

    def _compose_transforms(self, chain: list[str], stamp: float) -> Array:
        composed = np.eye(4)
        for frame in chain:
            composed = self._links[frame].get_matrix(stamp) @ composed
        return composed
