"""Failures that the user can act on. Each message names the cause and the cure."""


class WavespanError(Exception):
    """Shown as one message, without a traceback."""

    exit_code = 1


class InputError(WavespanError):
    """Bad usage, or input that cannot be read."""

    exit_code = 2


class OutputError(WavespanError):
    """Data could not be written or delivered."""
