"""Filter inputs: validation of each source, and conversion of its readings to discs."""
