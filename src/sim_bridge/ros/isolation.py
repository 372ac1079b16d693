"""Restriction of simulations and replays to the local host."""

import os

DISCOVERY_RANGE_VARIABLE = "NSC_SIM_DISCOVERY_RANGE"


def get_isolation_environment() -> dict[str, str]:
    """Return the environment variables that isolate a simulation from robots on the network.

    They override ROS_AUTOMATIC_DISCOVERY_RANGE, which Jazzy's setup script always sets to SUBNET.
    """
    if discovery_range := os.environ.get(DISCOVERY_RANGE_VARIABLE):
        return {"ROS_AUTOMATIC_DISCOVERY_RANGE": discovery_range}
    return {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
    }
