"""The floor that has recently been in one range sensor's field of view."""

import math

import numpy as np

from ..array_types import Array, Vector
from ..jit.arrays import set_row
from ..jit.struct import Struct
from ..model.angles import compute_bearing, norm, wrap_angle

# A view is a row: the sensor's position in odom, the bearing in odom at which its first sector
# starts, the signed angle that all its sectors span, and the distance observed in each sector.
VIEW_X, VIEW_Y, START_ANGLE, SPAN, FIRST_SECTOR = range(5)
SECTOR_COUNT = 30
MAX_VIEW_COUNT = 32
VIEW_DISTANCE, VIEW_ANGLE = 0.25, 0.4  # m and rad between the views that are kept


class ObservedFloor(Struct):
    views: Array  # a ring buffer
    view_count: int  # of all views kept so far, the latest included

    def __init__(self) -> None:
        self.views = np.empty((MAX_VIEW_COUNT, FIRST_SECTOR + SECTOR_COUNT))

    def clear(self) -> None:
        self.view_count = 0

    def add_view(self, x: float, y: float, start_angle: float, span: float, ranges: Vector) -> None:
        """Record the distance observed by each of `ranges`, which divide `span` rad equally."""
        views, count = self.views, self.view_count
        latest, previous = (count - 1) % MAX_VIEW_COUNT, (count - 2) % MAX_VIEW_COUNT
        if count < 2 or (
            norm(
                views[latest, VIEW_X] - views[previous, VIEW_X],
                views[latest, VIEW_Y] - views[previous, VIEW_Y],
            )
            > VIEW_DISTANCE
            or abs(wrap_angle(views[latest, START_ANGLE] - views[previous, START_ANGLE]))
            > VIEW_ANGLE
        ):
            latest, self.view_count = count % MAX_VIEW_COUNT, count + 1
        set_row(views, latest, (x, y, start_angle, span))
        for sector in range(SECTOR_COUNT):
            first, max_range = sector * len(ranges) // SECTOR_COUNT, 0.0
            for i in range(first, max((sector + 1) * len(ranges) // SECTOR_COUNT, first + 1)):
                max_range = max(max_range, ranges[i])
            views[latest, FIRST_SECTOR + sector] = max_range

    def contains(self, x: float, y: float) -> bool:
        """Return whether any view has observed the point (x, y) in odom."""
        views = self.views
        for age in range(min(self.view_count, MAX_VIEW_COUNT)):
            row = (self.view_count - 1 - age) % MAX_VIEW_COUNT
            dx, dy, span = x - views[row, VIEW_X], y - views[row, VIEW_Y], views[row, SPAN]
            angle = math.copysign(1.0, span) * (compute_bearing(dx, dy) - views[row, START_ANGLE])
            sector = SECTOR_COUNT * (angle % math.tau) / abs(span)
            if sector < SECTOR_COUNT and norm(dx, dy) <= views[row, FIRST_SECTOR + int(sector)]:
                return True
        return False
