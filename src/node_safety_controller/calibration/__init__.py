"""`nsc calibrate`: identification of a base's delay and limits from commands and odometry."""
