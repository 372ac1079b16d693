"""The robot's kinematics and geometry, and the state that a tick acts on."""
