"""Messages for the person at the terminal."""

import re

import click

# Control and direction-override characters, and the stand-ins for bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a trace, on one line and unable to control the terminal."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def counted(number: int, noun: str) -> str:
    """Such as `1 copy` or `1,200 processes`."""
    plural = {"copy": "copies", "process": "processes"}.get(noun, f"{noun}s")
    return f"{number:,} {noun if number == 1 else plural}"


def say(message: str) -> None:
    """Write to standard error, which keeps standard output for results."""
    click.echo("wavespan: " + "\n".join(map(printable, message.split("\n"))), err=True)
