"""Contacts: for each nearby disc, the clearance h and its rate of change.

A contact is a row (ax, ay, aw, clearance, approach_speed, disc_index, bearing_sine,
speed_uncertainty). For the body twist u = (vx, vy, wz),

    -dh/dt = (ax, ay, aw) . u + approach_speed

`bearing_sine` is the sine of the disc's bearing: unlike ay, it gives a turn direction at a flat
front edge. `speed_uncertainty` is how much faster a moving disc may approach if its velocity
changes.
"""

import math

import numpy as np

from ..array_types import Array
from ..jit.arrays import set_row
from ..jit.decorators import subroutine
from ..model.angles import norm
from ..model.disc_columns import HALF_PLANE, KIND, RADIUS, SENSED, VX, VY, X, Y
from ..model.geometry import Shape, find_nearest_point
from ..model.kinematics import Limits

AX, AY, AW, CLEARANCE, APPROACH_SPEED, DISC_INDEX, BEARING_SINE, SPEED_UNCERTAINTY = range(8)
CONTACT_COLUMNS = 8
BRAKING_FRACTION = 0.7  # of max_decel; the remainder is reserved for steering and noise
CLEARANCE_BUFFER = 0.02  # m beyond the margin, so range noise rarely triggers the braking check
MOVING_DISC_UNCERTAINTY = 0.4  # m/s


@subroutine
def find_contacts(
    discs: Array,
    guidance_enabled: bool,
    padded_body: Shape,
    reaction_time: float,
    limits: Limits,
) -> Array:
    """Return a contact for each disc that can constrain the robot at full speed.

    A receding disc may stop, so its approach speed counts as zero. A SENSED disc only slows
    the robot, since its velocity is too uncertain to evade.
    """
    contacts = np.empty((len(discs), CONTACT_COLUMNS))
    count, accel = 0, BRAKING_FRACTION * limits.decel
    outline = padded_body.outline
    for i in range(len(discs)):
        disc = discs[i, X], discs[i, Y], discs[i, VX], discs[i, VY], discs[i, RADIUS]
        speed = limits.speed + padded_body.extent * limits.yaw_rate + abs(disc[VX]) + abs(disc[VY])
        max_distance = (
            padded_body.padding
            + CLEARANCE_BUFFER
            + disc[RADIUS]
            + speed * (reaction_time + speed / (2.0 * accel))
        )
        if disc[X] ** 2 + disc[Y] ** 2 > (max_distance + padded_body.extent) ** 2:
            continue
        distance, x, y = find_nearest_point(outline, disc[X], disc[Y])
        bounding_radius, kind = 0.0, discs[i, KIND]
        if kind == HALF_PLANE:  # peers model this robot as its bounding disc
            distance, x, y, bounding_radius = norm(disc[X], disc[Y]), 0.0, 0.0, padded_body.extent
        if distance != 0.0 and distance - bounding_radius < max_distance:
            nx, ny = (disc[X] - x) / distance, (disc[Y] - y) / distance
            approach_speed = max(0.0, -(nx * disc[VX] + ny * disc[VY]))
            bearing_sine = disc[Y] / math.sqrt(disc[X] ** 2 + disc[Y] ** 2 + 1e-12)
            if guidance_enabled and kind == HALF_PLANE:
                bearing_sine = 0.0  # guidance has selected the turn direction
            clearance = distance - disc[RADIUS] - padded_body.padding - bounding_radius
            uncertainty = MOVING_DISC_UNCERTAINTY if disc[VX] or disc[VY] else 0.0
            if kind == SENSED:
                approach_speed, uncertainty = 0.0, uncertainty + approach_speed
            set_row(
                contacts,
                count,
                (
                    nx,
                    ny,
                    x * ny - y * nx,
                    clearance,
                    approach_speed,
                    float(i),
                    bearing_sine,
                    uncertainty,
                ),
            )
            count += 1
    return contacts[:count]


@subroutine
def is_approaching(contacts: Array, i: int) -> bool:
    """Return whether the disc of contact `i` is moving toward the robot."""
    return (
        contacts[i, APPROACH_SPEED] > 0.0
        or contacts[i, SPEED_UNCERTAINTY] > MOVING_DISC_UNCERTAINTY
    )
