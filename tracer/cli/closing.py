"""What `record` and `attach` say."""

from contextlib import suppress

from wavespan.cli.terminal import say


def tell(message: str) -> None:
    """Like `say`, where a closed terminal or pipe must not change the outcome."""
    with suppress(OSError):
        say(message)
