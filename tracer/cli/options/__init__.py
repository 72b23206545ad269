"""The options that several verbs share."""

import functools
from collections.abc import Callable, Iterable

Verb = Callable[..., None]


def stacked(*options: Callable[[Verb], Verb]) -> Callable[[Verb], Verb]:
    """One decorator for many options, which the help lists in this order."""
    return lambda verb: functools.reduce(lambda inner, add: add(inner), reversed(options), verb)


def listed(values: Iterable[str]) -> list[str]:
    """The words of an option that takes a comma list and can be repeated."""
    return [word for value in values for word in value.replace(",", " ").split()]
