"""Neural-ODE vector fields and their solvers."""
