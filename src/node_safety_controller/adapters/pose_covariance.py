"""The robot's position uncertainty in the shared frame, from its odometry's pose covariance."""

import math
from collections.abc import Sequence
from typing import Any

from ..array_types import Triple

MIN_PLACEHOLDER_STDDEV = 1.0  # m; drivers publish constants such as 1 or 1e6 m^2 for "unknown"


def compute_position_stddev(covariance: Sequence[float]) -> float:
    """Return the standard deviation in m along the major axis of a 6 x 6 covariance's x, y block.

    The result is NaN if a variance is negative or NaN.
    """
    xx, xy, yy = float(covariance[0]), float(covariance[1]), float(covariance[7])
    if not (xx >= 0.0 and yy >= 0.0):
        return math.nan
    return math.sqrt(0.5 * (xx + yy) + math.hypot(0.5 * (xx - yy), xy))


class PositionUncertainty:
    """A reader of pose covariances that ignores those which do not describe the shared frame."""

    def __init__(self) -> None:
        self._stddev = 0.0
        self._first_stddev: float | None = None
        self._first_frame_pose: Triple | None = None
        self._has_localizer = False

    def record_shared_frame(self, pose: Triple) -> None:
        """Record the shared frame's `pose` in odom.

        If it changes, a localizer corrects the drift. The odometry's covariance then grows without
        bound while the error in the shared frame does not.
        """
        self._first_frame_pose = self._first_frame_pose or pose
        self._has_localizer |= pose != self._first_frame_pose

    def update_stddev(self, pose: Any) -> float:
        """Return the standard deviation in m of a PoseWithCovariance, or 0 if it is unknown.

        An absent or invalid covariance leaves the value unchanged.
        """
        covariance = getattr(pose, "covariance", ())
        if len(covariance) and not math.isnan(stddev := compute_position_stddev(covariance)):
            if self._first_stddev is None:
                self._first_stddev = stddev
            is_placeholder = stddev == self._first_stddev >= MIN_PLACEHOLDER_STDDEV
            self._stddev = 0.0 if is_placeholder else stddev
        return 0.0 if self._has_localizer else self._stddev
