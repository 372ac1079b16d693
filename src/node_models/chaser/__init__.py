"""The HiDeS chaser: its model, training and policy."""
