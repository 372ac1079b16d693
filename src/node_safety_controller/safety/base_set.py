"""The set of bases that the config declares, as the states at which a new command takes effect.

A base's delay lies anywhere in [min_delay, delay], and may change from one command to the next. Its
response lies between `Response.SHARED` and `Response.INSTANT`. A first-order lag acts as a mean of
delays, so its time constant counts as delay.
"""

import math

from ..array_types import Array, Triple
from ..jit.decorators import subroutine
from ..model.kinematics import Limits, Response, compute_relative_pose, predict_state
from ..model.state import BaseState

MAX_DELAY_STEP = 0.1  # s between the sampled delays
MAX_DELAY_COUNT = 8


@subroutine
def predict_base_states(
    pose: Triple,
    controls: Triple,
    stamp: float,
    t: float,
    sent_commands: Array,
    delay_bounds: tuple[float, float],
    limits: Limits,
) -> tuple[Triple, list[BaseState]]:
    """Predict the extreme bases from the `pose` and `controls` that were measured at `stamp`.

    Return the pose in odom of the declared base at t + delay, and the states in that frame. The
    first state is the declared base's.
    """
    min_delay, delay = delay_bounds
    frame, end_controls = predict_state(
        pose, controls, stamp - delay, t, sent_commands, limits, Response.DECLARED
    )
    states = [BaseState((0.0, 0.0, 0.0), end_controls, Response.DECLARED, 0.0, 0.0)]
    if not limits.wheelbase:  # a car's steering shares no limit with its drive
        end_pose, end_controls = predict_state(
            pose, controls, stamp - delay, t, sent_commands, limits, Response.SHARED
        )
        end_pose = compute_relative_pose(frame, end_pose)
        states.append(BaseState(end_pose, end_controls, Response.SHARED, 0.0, 0.0))
    delay_count = min(max(math.ceil((delay - min_delay) / MAX_DELAY_STEP), 1), MAX_DELAY_COUNT)
    for k in range(1, delay_count + 1):
        lead = (delay - min_delay) * k / delay_count
        end_pose, end_controls = predict_state(
            pose, controls, stamp - delay + lead, t, sent_commands, limits, Response.INSTANT
        )
        end_pose = compute_relative_pose(frame, end_pose)
        # If this command is early and the next one is late, it stays in effect for `lead` longer.
        states.append(BaseState(end_pose, end_controls, Response.INSTANT, lead, lead))
        if lead and k == delay_count:
            states.append(BaseState(end_pose, end_controls, Response.INSTANT, lead, 0.0))
    return frame, states
