"""The distance at which a nonholonomic polygon may pass sensed points.

Such a robot can leave a wall only by sliding along it, which approaches one point after another. So
it may pass them at the distance that it already has, down to a minimum.

Range noise would let it slide in until it reached that minimum, and then block its way out too. So
the minimum is higher in the direction in which it came, by the noise that the way back tolerates.
"""

import math

from ..array_types import Array
from ..jit.struct import Struct
from ..model.disc_columns import RADIUS, X, Y
from ..model.geometry import Shape, find_nearest_point
from ..perception.beams import estimate_range_noise
from ..perception.obstacle_sources import SourceSnapshot

MIN_MARGIN_FRACTION = 0.5  # of the margin
NOISE_FACTOR = 3.0  # standard deviations of range noise
MIN_NOISE = 0.002  # m; curved surfaces alone give an estimate this large


class PassingRule(Struct):
    body: Shape
    margin: float
    is_enabled: bool  # whether the robot is a nonholonomic polygon
    entry_speed: float  # m/s, signed; of the last motion that began outside the margin

    def __init__(self, body: Shape, margin: float, holonomic: bool) -> None:
        self.body, self.margin, self.is_enabled = body, margin, body.extent > 0.0 and not holonomic

    def record_motion(self, discs: Array, speed: float) -> None:
        """Record the `speed` that is commanded among `discs`."""
        is_reversal = self.is_enabled and speed != 0.0 and speed * self.entry_speed <= 0.0
        if is_reversal and self._compute_clearance(discs, 2.0 * self.margin) >= 2.0 * self.margin:
            self.entry_speed = speed

    def compute_margin(
        self, discs: Array, scans: list[SourceSnapshot], speed: float, margin: float
    ) -> float:
        """Return the distance in m, at most `margin`, at which `speed` may pass sensed points."""
        if not self.is_enabled:
            return margin
        clearance, noise = self._compute_clearance(discs, 2.0 * margin), 0.0
        if clearance >= 2.0 * margin:
            return margin
        for scan in scans:
            if len(scan.discs):
                noise = max(
                    noise, NOISE_FACTOR * (estimate_range_noise(scan.free_space) - MIN_NOISE)
                )
        min_margin = MIN_MARGIN_FRACTION * self.margin
        if speed * self.entry_speed > 0.0:
            return min(max(clearance, min_margin + noise), margin)
        return min(max(clearance - noise, min_margin), margin)

    def _compute_clearance(self, discs: Array, upper_bound: float) -> float:
        """Return the distance in m to the nearest sensed point, up to `upper_bound`."""
        outline, squared_radius = self.body.outline, math.pow(self.body.extent + upper_bound, 2)
        clearance = upper_bound
        for i in range(len(discs)):
            x, y = discs[i, X], discs[i, Y]
            if x * x + y * y < squared_radius and not discs[i, RADIUS]:
                clearance = min(clearance, find_nearest_point(outline, x, y)[0])
        return clearance
