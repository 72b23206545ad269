"""Finds room for labels among points and lines. All sizes are in px."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from wavespan.reports.html.charts.canvas import Box
from wavespan.schemas.arrow import Array

TEXT_HEIGHT = 15
_STEP = 6  # between the boxes that stand for a line
_DISTANCES = (3, 14, 28, 46, 68, 94)
_DIRECTIONS = (0, 180, 270, 90, 330, 210, 30, 150, 300, 240, 60, 120)  # degrees, the best first
Point = tuple[float, float]


def _along(start: Point, end: Point, reach: float) -> Iterator[Box]:
    count = int(math.dist(start, end) / _STEP) + 2
    for x, y in np.linspace(start, end, count).tolist():
        yield x - reach, x + reach, y - reach, y + reach


class LabelRoom:
    """A rectangle, and what has been drawn in it."""

    def __init__(self, width: float, height: float) -> None:
        self._width, self._height = width, height
        self._taken: Array = np.zeros((0, 4))
        self._texts: Array = np.zeros((0, 4))

    def take(self, boxes: Iterable[Box], is_text: bool = False) -> None:
        """No label may lie on these, and no leader may cross a text."""
        new = np.array(list(boxes)).reshape(-1, 4)
        self._taken = np.vstack([self._taken, new])
        if is_text:
            self._texts = np.vstack([self._texts, new])

    def take_line(self, start: Point, end: Point, reach: float = 1) -> None:
        """A line, or with more `reach` a slanted text."""
        self.take(_along(start, end, reach), is_text=reach > 1)

    def _touches(self, box: Box, texts_only: bool = False) -> bool:
        left, right, bottom, top = (self._texts if texts_only else self._taken).T
        return bool(((left < box[1]) & (right > box[0]) & (bottom < box[3]) & (top > box[2])).any())

    def is_free(self, box: Box) -> bool:
        """Whether it is inside, and on nothing."""
        is_inside = box[0] >= 0 and box[1] <= self._width and box[2] >= 0 and box[3] <= self._height
        return is_inside and not self._touches(box)

    def is_line_free(self, start: Point, end: Point, reach: float) -> bool:
        """The same for a slanted text."""
        return all(map(self.is_free, _along(start, end, reach)))

    def beside(self, centre: Point, radius: float, width: float) -> tuple[Box, list[Point]] | None:
        """Take the nearest room for a text. One that is far from its point gets a leader's ends."""
        for distance in _DISTANCES:
            for direction in map(math.radians, _DIRECTIONS):
                dx, dy = round(math.cos(direction), 6), round(math.sin(direction), 6)
                rim, (x, y) = (
                    (centre[0] + dx * reach, centre[1] + dy * reach)
                    for reach in (radius, radius + distance)
                )
                left = x + width * (np.sign(dx) - 1) / 2
                bottom = y + TEXT_HEIGHT * ((dy if dx else np.sign(dy)) - 1) / 2
                box = (left, left + width, bottom, bottom + TEXT_HEIGHT)
                leader = [rim, (x, y)] * (distance > _DISTANCES[0])
                crosses = leader and any(self._touches(b, True) for b in _along(rim, (x, y), 1))
                if self.is_free(box) and not crosses:
                    self.take([box], is_text=True)
                    if leader:
                        self.take_line(rim, (x, y))
                    return box, leader
        return None
