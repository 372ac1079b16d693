"""The exception type that is reported to users."""


class InputError(ValueError):
    """Invalid input. The message names the file, key and fix; `nsc` prints it and exits with 2."""
