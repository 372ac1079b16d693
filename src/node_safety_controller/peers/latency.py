"""The latency of a peer's announcement, estimated without synchronized clocks.

An apparent age is the receiver's clock at arrival minus the sender's stamp: the latency plus the
clock offset. The offset cancels in the sum of a pair's two apparent ages, which is the round-trip
time. With a[j, i] the apparent age at robot j of robot i's announcement, j announces

    max_apparent_age[j] = max over i of a[j, i]
    max_round_trip[j] = max over i of (a[j, i] + max_apparent_age[i])

Each gives i an upper bound on a[j, i]. The second is tight whatever the other robots' clocks read,
if the links have equal latency.
"""

from ..jit.decorators import inline_subroutine

BASELINE_RISE_RATE = 0.1  # s/s; the baseline follows clock drift, but not a burst of late messages


@inline_subroutine
def bound_return_age(peer_max_age: float, peer_max_round_trip: float, own_max_age: float) -> float:
    """Return an upper bound in s on this robot's apparent age at a peer.

    `own_max_age` must not exceed the value that the peer last received from this robot.
    A peer that has received nothing, or omits the fields, gives two zeros.
    """
    if not (peer_max_age or peer_max_round_trip):
        return 0.0
    return min(peer_max_age, peer_max_round_trip - own_max_age)


@inline_subroutine
def update_baseline_age(baseline_age: float, apparent_age: float, dt: float) -> float:
    """Return the recent minimum of an apparent age, `dt` s after `baseline_age`."""
    return min(apparent_age, baseline_age + BASELINE_RISE_RATE * dt)


@inline_subroutine
def estimate_latency(apparent_age: float, baseline_age: float, return_age: float) -> float:
    """Return the latency in s of an announcement, given the bound `return_age`.

    The correction to `apparent_age` is 0 if the clocks agree, and at most
    (return_age - baseline_age) / 2 if both directions have equal latency. The larger one covers
    both cases. It is capped at `return_age`, since no latency exceeds the round-trip time.
    """
    correction = min(max(0.5 * (return_age - baseline_age), 0.0), return_age)
    return max(apparent_age + correction, 0.0)
