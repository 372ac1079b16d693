"""The combined state of several e-stop publishers, without ROS."""

import json
from collections import Counter

import pytest

from node_safety_controller.adapters.estop_tracker import EstopSample, EstopTracker


def run_events(events, numbered=True):
    """Run space-separated `events`, 0.1 s apart.

    `+a` and `-a` start and end publisher a; `a1` and `a0` publish true and false, and `a?` loses a
    message. `engaged` and `released` are assertions.
    """
    t, tracker, publishers, message_counts = 0.0, EstopTracker(0.0), set(), Counter()
    for index, event in enumerate(events.split()):
        t += 3.0 if event == "wait" else 0.1
        if event == "restart":
            state, tracker = json.dumps(tracker.export_state()), EstopTracker(t)
            tracker.restore_state(t, json.loads(state))
        elif event == "reset":
            tracker.reset()
        elif event[0] in "+-":
            publishers ^= {event[1]}
        tracker.update_publishers(t, publishers)
        if event[1] in "01?":
            message_counts[event[0]] += 1
            sample = EstopSample(event[1] == "1", int(t * 1e9), message_counts[event[0]] * numbered)
            for _ in range(0 if event[1] == "?" else 2):  # once for each subscription
                tracker.handle_sample(t, sample)
        elif event in ("engaged", "released"):
            assert tracker.engaged == (event == "engaged"), index


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize(
    "events",
    [
        "+a a1 engaged a0 released a1 a1 engaged a? a0 released",
        "+a a1 -a wait engaged +b b0 released",
        "+a a1 +b b0 -a released",
        "+a +b a1 b0 b0 b0 engaged wait b0 engaged reset released a1 engaged",
        "+a +b a1 b0 a1 b0 engaged a0 b0 wait released",
        "+b b0 b0 wait b0 +a a1 -a b0 b0 engaged reset released",
        "+b wait +a a1 -a wait engaged +c c0 released",
        "+a +b a1 b0 wait -b +c c0 engaged wait engaged",
        "+a a1 -a restart wait engaged +b b0 released",
    ],
)
def test_stop_holds_until_released(events, numbered):
    run_events(events, numbered)


@pytest.mark.parametrize(
    "events",
    [
        "+a +b a0 b0 a1 b1 a0 engaged b0 released",
        "+a +b a1 b1 a0 engaged b0 released",
        "+a +b a1 b0 a1 b0 a0 b0 released",
        "+a a1 wait +b b? b0 engaged b0 engaged",
        "+b b0 b0 b0 a1 b0 b0 engaged wait b0 engaged",
        "+b b0 b0 wait b0 +a a1 -a b0 b0 engaged +c c0 released",
        "+a a1 a1 a? a? restart a0 released",
        "+b b0 b0 wait +a a1 -a b? b? restart b0 wait b0 engaged",
    ],
)
def test_publishers_are_distinguished_by_sequence_number(events):
    run_events(events)


@pytest.mark.parametrize("state", [{}, [], {"publishers": [], "streams": [1]}])
def test_malformed_stored_state_engages_stop(state):
    tracker = EstopTracker(0.0)
    tracker.restore_state(0.0, state)
    assert tracker.engaged
