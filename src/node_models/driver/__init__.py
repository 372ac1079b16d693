"""The lidar driver: a policy whose ODE state is the control, with invariance on its input."""
