"""The independent check on which the guarantee rests. Imports neither `cbf` nor `guidance`."""
