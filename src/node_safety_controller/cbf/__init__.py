"""The control barrier function (CBF) quadratic program, which proposes a command."""
