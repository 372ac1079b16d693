"""Column indices of a disc table, in which every obstacle is a row. A scan point has radius 0."""

X, Y, VX, VY, RADIUS, DISC_COLUMNS = range(6)  # m, m, m/s, m/s, m; and the number of columns

# The discs of a `PredictedState` have one more column, with one of three values.
KIND, PREDICTED_DISC_COLUMNS = DISC_COLUMNS, DISC_COLUMNS + 1
SENSED = 0.0  # a range sensor's point or track, whose velocity is too uncertain to evade
LISTED = 1.0  # a listed obstacle, or the region of a silent peer
HALF_PLANE = 2.0  # the boundary shared with a peer, as a disc so large that its edge is straight
