"""Batch episode execution and statistics for `nsc eval` and `nsc compare`."""
