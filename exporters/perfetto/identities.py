"""Process and thread ids that are unique in a trace, as Perfetto needs them to be."""

import itertools

_FIRST_MADE_UP = (1 << 22) + 1  # above any id that Linux hands out
_LIMIT = 1 << 31


class TaskIds:
    """Gives each task its own id if that is still free. Hosts, containers and reruns repeat ids."""

    def __init__(self) -> None:
        self._taken: set[int] = set()
        self._made_up = itertools.count(_FIRST_MADE_UP)

    def claim(self, wanted: int = 0) -> int:
        """`wanted`, or a made-up id."""
        while wanted in self._taken or not 0 < wanted < _LIMIT:
            wanted = next(self._made_up)
        self._taken.add(wanted)
        return wanted
