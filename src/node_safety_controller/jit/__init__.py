"""Just-in-time compilation with Numba: decorators, stages, structs and the kernel cache."""
