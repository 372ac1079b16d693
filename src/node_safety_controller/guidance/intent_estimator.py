"""Estimation of the velocity that a nonholonomic base's nominal command steers toward."""

import math

from ..array_types import Triple
from ..jit.struct import Struct
from ..model.angles import wrap_angle
from .rollout import Velocity

# The nominal wz is modeled as an unknown gain times the bearing to the target.
TYPICAL_HEADING_GAIN, MIN_HEADING_GAIN = 2.5, 0.7  # 1/s
HEADING_TOLERANCE = 0.03  # rad
AMBIGUOUS_TURN_ANGLE = 2.5  # rad, beyond which the nominal command may turn back either way


class IntentEstimator(Struct):
    """An estimator that retains the heading and speed from before an override.

    After guidance steers away, the nominal command mostly turns back, possibly at zero speed. So
    the earlier heading and speed are kept while the nominal command is consistent with them.
    """

    max_yaw_rate: float
    heading: float  # in odom
    speed: float  # negative in reverse
    must_restore_heading: bool

    def __init__(self, max_yaw_rate: float) -> None:
        self.max_yaw_rate = max_yaw_rate

    def estimate_velocity(
        self, twist: Triple, yaw: float, speed_decay: float, was_overridden: bool
    ) -> Velocity:
        """Return the intended velocity in the robot's frame, for the nominal `twist`.

        `speed_decay` is the fraction of the stored speed that is retained.
        """
        speed, _, yaw_rate = twist
        bearing = min(abs(yaw_rate) / TYPICAL_HEADING_GAIN, math.pi / 2)
        heading_error = wrap_angle(self.heading - yaw)
        # An open-loop source, such as a joystick, does not steer back, so guidance must restore the
        # heading from before the override.
        is_open_loop = was_overridden and not yaw_rate and speed * self.speed > 0.0
        self.must_restore_heading = is_open_loop and abs(heading_error) > HEADING_TOLERANCE
        if is_open_loop:
            bearing, yaw_rate = abs(heading_error), heading_error
        elif (
            was_overridden
            and yaw_rate
            and (heading_error * yaw_rate > 0.0 or abs(heading_error) > AMBIGUOUS_TURN_ANGLE)
        ):
            max_bearing = (
                math.pi
                if abs(yaw_rate) > 0.9 * self.max_yaw_rate
                else abs(yaw_rate) / MIN_HEADING_GAIN
            )
            bearing = max(bearing, min(abs(heading_error), max_bearing))
            if bearing > 0.3 and speed * self.speed >= 0.0:
                max_speed = math.inf
                # Nominal commands slow for a turn by a factor of at most cos^2(bearing).
                if speed and bearing < 1.3:
                    max_speed = abs(speed) / math.cos(bearing) ** 2
                retained_speed = min(abs(self.speed) * speed_decay, max_speed)
                speed = (
                    math.copysign(retained_speed, self.speed)
                    if retained_speed > abs(speed)
                    else speed
                )
        bearing = math.copysign(bearing, yaw_rate)
        self.heading, self.speed = yaw + bearing, speed
        return speed * math.cos(bearing), speed * math.sin(bearing)
