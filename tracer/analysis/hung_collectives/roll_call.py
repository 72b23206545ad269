"""Asks of each rank of a hung collective whether it is there.

Ranks are matched as in `arrivals`: by communicator and sequence number. Sends and receives have no
number, and are matched by their order between two ranks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wavespan.analysis.hung_collectives.ledger import RcclCall, Seat
from wavespan.analysis.hung_collectives.standing import (
    OpenCollective,
    Standing,
    short_name,
)
from wavespan.analysis.unfinished import HANG_NS
from wavespan.analysis.wording import duration_text
from wavespan.schemas import launchers
from wavespan.stages.collective_calls import Exchange

_MOST_RANKS = 1 << 16  # that get a row without being in the input
_COUNTERPART = {Exchange.SEND.value: Exchange.RECV.value, Exchange.RECV.value: Exchange.SEND.value}


class Answer(NamedTuple):
    """One rank's part in one hung collective."""

    standing: Standing | None  # None if its process is not found
    rank: int  # in the communicator; -1 if unknown
    state: str
    call: RcclCall | None = None  # its own call of this collective
    opened: OpenCollective | None = None
    last: RcclCall | None = None  # its latest call on the communicator, if it has not made this
    detail: str | None = None
    differs: bool = False


class Hang(NamedTuple):
    """A collective in which some rank has waited for too long."""

    awaited: RcclCall | None  # a waiting rank's call; None if ranks cannot be matched
    answers: list[Answer]


def _job_size(standing: Standing) -> int:
    sizes = (standing.catalogue.properties.get(f"env.{name}") for name in launchers.SIZE)
    size = next(filter(None, sizes), "")
    return int(size) if size.isascii() and size.isdecimal() and len(size) < 10 else 0


def _overlap(one: Standing, other: Standing) -> bool:
    return one.window.overlaps(other.window)


def _present(standing: Standing, call: RcclCall | None, opened: OpenCollective) -> Answer:
    detail = opened.behind and f"behind {short_name(opened.behind)}"
    return Answer(standing, call.rank if call else -1, opened.state, call, opened, detail=detail)


def _odd_ones_marked(answers: list[Answer]) -> list[Answer]:
    """Those differ that asked for something else than most did. In a tie, all do."""
    asked = Counter(each.call.request for each in answers if each.call).most_common(2)
    if len(asked) < 2:
        return answers
    usual = asked[0][0] if asked[0][1] > asked[1][1] else None
    return [
        each._replace(differs=bool(each.call and each.call.request != usual)) for each in answers
    ]


class RollCall:
    """`hangs` is empty for a healthy job."""

    def __init__(self, standings: list[Standing]) -> None:
        self._standings = standings
        self.hangs: list[Hang] = []
        hung = [s for s in standings if s.may_hang and s.is_hung]
        if not hung:
            return
        self._seats: dict[int, dict[int, Standing]] = defaultdict(dict)  # by communicator and rank
        for standing in standings:
            for communicator, rank in standing.ledger.latest:
                self._seats[communicator][rank] = standing
        calls = [(s, call) for s in hung for call in s.hung_calls if self._is_matched(s, call)]
        firsts: dict[int, tuple[Standing, RcclCall]] = {}  # each communicator's lowest number
        messages: dict[int, list[tuple[Standing, RcclCall]]] = defaultdict(list)
        for standing, call in sorted(calls, key=lambda each: each[1].sequence):
            if call.sequence:
                firsts.setdefault(call.communicator, (standing, call))
            else:
                messages[call.communicator].append((standing, call))
        self._made = {
            id(s): self._calls_made(s, [c for _, c in firsts.values()]) for s in standings
        }
        self.hangs += (self._collective(*first) for first in firsts.values())
        self.hangs += map(self._messages, messages.values())
        self.hangs += self._unmatched(hung, {(id(s), call.id) for s, call in calls})

    def _is_matched(self, standing: Standing, call: RcclCall) -> bool:
        """A communicator that was made unseen has an id that is its process's own."""
        seats = self._seats[call.communicator]
        is_shared = len(seats) > 1 or not standing.has_unmatched
        has_place = call.sequence > 0 or call.operation in _COUNTERPART
        return is_shared and has_place and 0 <= call.rank < call.ranks

    @staticmethod
    def _calls_made(
        standing: Standing, awaited: list[RcclCall]
    ) -> dict[Seat, tuple[RcclCall, bool]]:
        """Its own calls of these collectives, and whether a kernel of each has finished."""
        seats = {communicator for communicator, _ in standing.ledger.latest}
        if not (awaited := [each for each in awaited if each.communicator in seats]):
            return {}
        calls = standing.ledger.where(
            lambda calls: np.any(
                [
                    (calls["communicator"] == each.communicator)
                    & (calls["sequence"] == each.sequence)
                    for each in awaited
                ],
                axis=0,
            )
        )
        done = standing.finished({call.id for call in calls} - standing.open_by_id.keys())
        return {call.seat: (call, call.id in done) for call in calls}

    def _process_at(self, waiter: Standing, awaited: RcclCall, rank: int) -> Standing | None:
        """One that has never used a communicator is known only if that spans the whole job."""
        seats = self._seats[awaited.communicator]
        if rank in seats:
            return seats[rank]
        is_world = _job_size(waiter) == awaited.ranks and all(
            each.catalogue.process.rank == seat for seat, each in seats.items()
        )
        candidates = [
            each
            for each in (self._standings if is_world else ())
            if each.catalogue.process.rank == rank
            and each.catalogue.queues
            and _overlap(each, waiter)
        ]
        return candidates[0] if len(candidates) == 1 else None

    def _absent(self, waiter: Standing, awaited: RcclCall, rank: int, doubt: str | None) -> Answer:
        """A rank without the call, which is to blame only if its capture would have shown one."""
        if not (standing := self._process_at(waiter, awaited, rank)):
            return Answer(None, rank, "unknown", detail="no call of this rank is in the input")
        last = standing.ledger.latest.get((awaited.communicator, rank))
        answer = Answer(standing, rank, "unknown", last=last)
        # Sends and receives have to be counted from the first, and tell nothing of the numbers.
        since = last.start if last and last.sequence and awaited.sequence else None
        if doubt := doubt or standing.doubt(since):
            return answer._replace(detail=f"{doubt}; {standing.activity}")
        early_ns = waiter.window.last - standing.window.last
        if early_ns >= HANG_NS and not standing.was_live:
            ending = standing.catalogue.ending
            how = (
                "exited or stopped recording" if ending and ending.orderly else "killed or crashed"
            )
            return answer._replace(state="ended", detail=f"{how} {duration_text(early_ns)} earlier")
        if early_ns >= max(waiter.open_by_id[awaited.id].still_ns - HANG_NS, HANG_NS):
            detail = f"it was stopped, or its capture read, {duration_text(early_ns)} earlier"
            return answer._replace(detail=detail)
        return answer._replace(state="not_entered", detail=standing.activity)

    def _answer(self, waiter: Standing, awaited: RcclCall, rank: int) -> Answer:
        seat, standing = (awaited.communicator, rank), self._seats[awaited.communicator].get(rank)
        if standing and seat in self._made[id(standing)]:
            call, is_finished = self._made[id(standing)][seat]
            if opened := standing.open_by_id.get(call.id):
                return _present(standing, call, opened)
            state = "finished" if is_finished else "called"
            return Answer(standing, rank, state, call, detail=standing.activity)
        is_past = standing and standing.ledger.latest[seat].sequence >= awaited.sequence
        return self._absent(waiter, awaited, rank, "its call is not recorded" if is_past else None)

    def _collective(self, waiter: Standing, awaited: RcclCall) -> Hang:
        ranks = {*range(min(awaited.ranks, _MOST_RANKS)), *self._seats[awaited.communicator]}
        answers = [self._answer(waiter, awaited, rank) for rank in sorted(ranks) if rank >= 0]
        return Hang(awaited, _odd_ones_marked(answers))

    def _is_answered(self, waiter: Standing, call: RcclCall) -> bool:
        """Whether the peer has asked for the other half of a send or a receive."""
        if not (peer := self._seats[call.communicator].get(call.peer)):
            return False
        theirs = (call.communicator, call.peer, _COUNTERPART[call.operation], call.rank)
        if waiter.doubt(None) or peer.doubt(None):
            return any(each.route == theirs for each in peer.hung_calls)
        # Its later ones wait behind this, and need no answer yet.
        later = (each for each in waiter.calls_since_hang if each.start > call.start)
        number = waiter.ledger.messages[call.route] - sum(c.route == call.route for c in later)
        return peer.ledger.messages[theirs] >= number

    def _messages(self, hung: list[tuple[Standing, RcclCall]]) -> Hang:
        """One communicator's sends and receives, and each peer that has not answered."""
        answers = [_present(s, call, s.open_by_id[call.id]) for s, call in hung]
        unanswered = {c.peer: (s, c) for s, c in hung if not self._is_answered(s, c)}
        for peer, (waiter, call) in sorted(unanswered.items()):
            doubt = (
                waiter.doubt(None) and "the waiting rank's earlier messages are not all recorded"
            )
            answers.append(self._absent(waiter, call, peer, doubt))
        return Hang(next(iter(unanswered.values()), hung[0])[1], answers)

    def _unmatched(self, hung: list[Standing], matched: set[tuple[int, int]]) -> Iterator[Hang]:
        """Kernels that a graph replays, or whose calls or communicator were not recorded."""
        answers = []
        for standing in hung:
            calls = {call.id: call for call in standing.hung_calls}
            for opened in standing.open:
                if opened.is_hung and (id(standing), opened.id) not in matched:
                    answers.append(Answer(standing, -1, opened.state, calls.get(opened.id), opened))
        if not answers:
            return
        waiters = [each.standing for each in answers if each.standing]
        parents = {each.catalogue.process.parent_pid for each in waiters} - {0}
        for standing in self._standings:
            catalogue, own = standing.catalogue, standing.catalogue.process
            is_of_job = catalogue.queues and (own.rank >= 0 or own.parent_pid in parents)
            if is_of_job and standing not in hung and _overlap(standing, waiters[0]):
                answers.append(self._bystander(standing, waiters[0]))
        yield Hang(None, answers)

    @staticmethod
    def _bystander(standing: Standing, waiter: Standing) -> Answer:
        if (early_ns := waiter.window.last - standing.window.last) >= HANG_NS:
            detail = f"its capture ends {duration_text(early_ns)} earlier"
            return Answer(standing, -1, "unknown" if standing.was_live else "ended", detail=detail)
        if opened := next(iter(standing.open), None):
            return _present(standing, None, opened)
        state = "unknown" if standing.may_communicate else "outside"
        return Answer(standing, -1, state, detail=standing.activity)
