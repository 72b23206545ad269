"""Matches collectives across ranks, to tell the time of the transfer from that of waiting."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from wavespan.analysis.base import Survey
from wavespan.analysis.durations import Sums
from wavespan.analysis.spans import interleaved
from wavespan.analysis.transfers import Attendance, Lineup, Member, Transfers
from wavespan.schemas.arrow import Array
from wavespan.schemas.streams.backlog import concatenated, rows_in, rows_of
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.keyed_table import Columns
from wavespan.schemas.streams.masks import is_all, is_any
from wavespan.schemas.streams.ordering import with_last
from wavespan.stages.clocks.collective_clock import AGREEING_SHARE, FEWEST_BY_ORDER, slack_ns
from wavespan.stages.clocks.hosts import hosts_of, shift_of

_UNEQUAL = (
    "Some collectives are not matched across ranks, since the ranks have from {:,} to {:,} of "
    "them. Records are missing, or the ranks were recorded at different times or do unlike work."
)
_APART = (
    "Some collectives are not matched across ranks, since they did not run at the same time. "
    "The ranks may be of different groups or runs."
)
_ABSENT = (
    "Only {:,} of a group's {:,} ranks are found in the input. Time spent waiting for the others "
    "counts as transfer, and no straggler is named in that group."
)


@dataclass
class Punctuality:
    """One member's side of the collectives that were matched."""

    matched: int = 0
    total_ns: int = 0
    wait_ns: int = 0
    blame_ns: int = 0
    squares: float = 0.0  # of the leads that make up its blame
    circles: list[Collection[Member]] = field(default_factory=list)  # that it is one of

    @property
    def peers(self) -> set[Member]:
        """Itself included."""
        return set().union(*self.circles)


def _whole(attendance: Attendance) -> Iterator[Columns]:
    """A row for each collective, which may have run as several kernels in a row."""
    held: list[Columns] = []
    for batch, is_last in with_last(attendance.kernels):
        rows = concatenated([*held, batch])
        ids = rows["id"]
        if not is_all(begins := (ids[1:] != ids[:-1]) | (ids[1:] == 0)):
            firsts = np.flatnonzero(np.append(True, begins))
            rows = rows_of(rows, firsts) | {"end": np.maximum.reduceat(rows["end"], firsts)}
        if not is_last:
            rows, held = rows_of(rows, slice(-1)), [rows_of(rows, slice(-1, None))]
        if rows_in(rows):
            yield rows


def _in_order(attendance: Attendance, member: int, numbered: bool) -> Iterator[Columns]:
    """With its rising number as `start`, since that is what streams are merged by."""
    last = 0
    for rows in _whole(attendance):
        count = rows_in(rows)
        numbers = rows["sequence"] if numbered else last + 1 + np.arange(count)
        highest = np.maximum.accumulate(np.concatenate(([last], numbers)))
        last, rising = int(highest[-1]), numbers > highest[:-1]
        columns = {"start": numbers, "began": rows["start"], "member": np.full(count, member)}
        columns |= {"end": rows["end"], "slot": rows["slot"]}
        if is_all(rising):
            yield columns
        elif is_any(rising):
            yield rows_of(columns, rising)


class Arrivals:
    """`doubts` say what was not matched, and why."""

    def __init__(self, survey: Survey) -> None:
        self.matched = 0
        self.unmatched = 0  # one for each rank's side
        self.members: dict[Member, Punctuality] = defaultdict(Punctuality)
        self.waits: Counter[int] = Counter()  # by the slots of `Transfers`, where any matched
        self.doubts: list[str] = []
        self.with_absent_peers: set[Member] = set()  # matched in a group that lacks some ranks
        lineups, processes = survey.of(Transfers).lineups, survey.trace.processes
        if len({member for members in lineups.values() for member in members}) < 2:
            return
        hosts = {id(each): host.key for host in hosts_of(processes) for each in host.processes}
        self._clocks = [(hosts.get(id(each)), shift_of(each.catalogue)) for each in processes]
        self._duration_ns = survey.window.last - survey.window.first
        for lineup, members in lineups.items():
            self._add(lineup, members)
        self.unmatched -= sum(each.matched for each in self.members.values())
        self.doubts = list(dict.fromkeys(self.doubts))

    def _add(self, lineup: Lineup, members: dict[Member, Attendance]) -> None:
        counts = [sum(map(rows_in, _whole(each))) for each in members.values()]
        ranks = max(each.ranks for each in members.values())
        if ranks == 1 or not (lineup.communicator or max(counts) >= FEWEST_BY_ORDER):
            return
        self.unmatched += sum(counts)
        if len(members) < ranks:
            self.doubts.append(_ABSENT.format(len(members), ranks))
            self.with_absent_peers.update(members if len(members) > 1 else ())
        if len(members) < 2:
            return
        if not lineup.numbered and min(counts) < max(counts):
            self.doubts.append(_UNEQUAL.format(min(counts), max(counts)))
            return
        circles = [members] if lineup.communicator else self._circles(members)
        if min(map(len, circles)) < 2:
            self.doubts.append(_APART)
            return
        for circle in circles:
            if not lineup.numbered and self._agreeing(circle) < AGREEING_SHARE * counts[0]:
                self.doubts.append(_APART)
            else:
                self._measure(circle, lineup.numbered)

    def _slack_ns(self, *members: Member) -> int:
        """How far their clocks may be apart."""
        one_clock = len({self._clocks[index] for index, _ in members}) == 1
        return 0 if one_clock else slack_ns(self._duration_ns)

    def _circles(self, members: dict[Member, Attendance]) -> list[dict[Member, Attendance]]:
        """Without communicators, those are of one group whose first kernels ran together."""
        circles: list[tuple[Member, Columns, dict[Member, Attendance]]] = []
        for member, attendance in members.items():
            ours = _opening(attendance)
            for first, theirs, circle in circles:
                starts, ends = (np.stack((ours[n], theirs[n]), 1) for n in ("start", "end"))
                if _together(starts, ends, self._slack_ns(first, member)).mean() >= AGREEING_SHARE:
                    circle[member] = attendance
                    break
            else:
                circles.append((member, ours, {member: attendance}))
        return [circle for _, _, circle in circles]

    def _matches(self, circle: dict[Member, Attendance], numbered: bool) -> Iterator[Columns]:
        """Tables with a row for each collective that all have, and a column for each member."""
        size, slack = len(circle), self._slack_ns(*circle)
        streams = [(0, _in_order(each, n, numbered)) for n, each in enumerate(circle.values())]
        for rows in interleaved(streams):
            _, places, counts = np.unique(rows["start"], return_inverse=True, return_counts=True)
            order = np.lexsort((rows["member"], places))
            table = rows_of(rows, order[counts[places[order]] == size].reshape(-1, size))
            if not numbered:
                table = rows_of(table, _together(table["began"], table["end"], slack))
            if rows_in(table):
                yield table

    def _agreeing(self, circle: dict[Member, Attendance]) -> int:
        return sum(map(rows_in, self._matches(circle, False)))

    def _measure(self, circle: dict[Member, Attendance], numbered: bool) -> None:
        one_clock = not self._slack_ns(*circle)
        for table in self._matches(circle, numbered):
            lengths = table["end"] - table["began"]
            waits = lengths - lengths.min(axis=1, keepdims=True)
            # All end together, so a length tells the arrival without comparing two hosts' clocks.
            arrivals = table["began"] if one_clock else -lengths
            rows, (second, last) = np.arange(len(lengths)), np.argsort(arrivals)[:, -2:].T
            # A kernel that ended before the last rank came did not wait for it that long.
            leads = np.minimum(arrivals[rows, last] - arrivals[rows, second], lengths[rows, second])
            self.matched += len(leads)
            (by_slot := Sums()).add(table["slot"].ravel(), waits.ravel())
            self.waits.update({slot: by_slot[slot] for slot in np.unique(table["slot"]).tolist()})
            totals, waited = lengths.sum(axis=0).tolist(), waits.sum(axis=0).tolist()
            owns = [self.members[member] for member in circle]
            for own, total_ns, wait_ns in zip(owns, totals, waited, strict=True):
                own.matched += len(leads)
                own.total_ns += total_ns
                own.wait_ns += wait_ns
            for place, its in groups(last):
                owns[place].blame_ns += int(leads[its].sum())
                owns[place].squares += float(np.square(leads[its], dtype=np.float64).sum())
        for member in circle.keys() & self.members.keys():
            self.members[member].circles.append(circle.keys())


def _opening(attendance: Attendance, most: int = 1024) -> Columns:
    parts = []
    for rows in _whole(attendance):
        parts.append(rows)
        if sum(map(rows_in, parts)) >= most:
            break
    return rows_of(concatenated(parts), np.arange(min(most, sum(map(rows_in, parts)))))


def _together(starts: Array, ends: Array, slack: int) -> Array:
    """For each row, whether all had begun before any ended."""
    return np.asarray(starts.max(axis=1) < ends.min(axis=1) + slack)
