"""How large a part of a run is, and whether that is enough for a finding."""

from collections.abc import Callable

from wavespan.analysis.base import Survey
from wavespan.analysis.budget import Budget
from wavespan.analysis.columns import Row
from wavespan.analysis.kernels import Kernels
from wavespan.analysis.recorded import dropped_between_kernels, is_serialised
from wavespan.analysis.wording import duration_text, share_text
from wavespan.schemas.catalogue import COPIES_FILTERED

NOTABLE = 0.1  # of the working time
FEWEST_KERNELS = 10  # to judge what happens between them
_LEAST_SHARE = 0.02  # of the whole run
LEAST_NS = 100_000  # on an average GPU
_MOST_MISSING = 0.05  # kernels without times or records, for each that has them


class Scale:
    """The budgets of all GPUs that ran kernels, added up. All times here are such sums."""

    def __init__(self, survey: Survey) -> None:
        timed = [row for row in survey.of(Budget).result if row["span_ns"]]
        working = [row for row in timed if row["compute_ns"] or row["exposed_communication_ns"]]
        self.gpus = working or timed
        self._totals: dict[str, int] = {}  # a finding may ask for each kernel
        self.span = self.total("span_ns")
        self.working = self.span - self.idle("start_up", "pause")
        kernels, processes = survey.of(Kernels).by_name, survey.trace.processes
        untimed = sum(row["untimed"] for row in kernels)
        self.kernels = sum(row["calls"] for row in kernels) - untimed
        missing = untimed + sum(map(dropped_between_kernels, processes))
        self.is_lossy = missing > _MOST_MISSING * self.kernels
        self.is_filtered = any(each.catalogue.is_filtered for each in processes)
        self.lacks_copies = any(COPIES_FILTERED in each.catalogue.properties for each in processes)
        self.is_serialised = any(map(is_serialised, processes))
        self.the_gpus = "the GPU" if len(self.gpus) == 1 else "the GPUs"

    @property
    def shows_timeline(self) -> bool:
        """Whether what lies between the kernels is the program's own doing."""
        is_enough = bool(self.gpus) and self.kernels >= FEWEST_KERNELS
        has_holes = self.is_filtered or self.lacks_copies or self.is_lossy
        return is_enough and not (has_holes or self.is_serialised)

    def total(self, key: str) -> int:
        """One of the budget's parts."""
        if key not in self._totals:
            self._totals[key] = sum(row[key] for row in self.gpus)
        return self._totals[key]

    def of_gaps(self, sorts: tuple[str, ...], figure: Callable[[Row], int]) -> int:
        """A figure of the gaps of these sorts."""
        return sum(figure(row["idle_spread"][sort]) for row in self.gpus for sort in sorts)

    def idle(self, *sorts: str, causes: tuple[str, ...] = ()) -> int:
        """The time in gaps of these sorts, that has these causes or any."""
        if not causes:
            return self.of_gaps(sorts, lambda part: part["idle_ns"])
        return self.of_gaps(sorts, lambda part: sum(part["idle_by_cause"][c] for c in causes))

    def matters(self, ns: int, share: float = NOTABLE) -> bool:
        """Start-up and pauses are left out, or a long load would hide what follows it."""
        least = max(share * self.working, _LEAST_SHARE * self.span, LEAST_NS * len(self.gpus))
        return ns >= least

    def stake(self, ns: int) -> int:
        """On an average GPU."""
        return ns // len(self.gpus)

    def time(self, ns: int) -> str:
        """Such as `12.3 ms per GPU`."""
        return duration_text(self.stake(ns)) + " per GPU" * (len(self.gpus) > 1)

    def part(self, ns: int) -> str:
        """Such as `31% of the run (12.3 ms)`."""
        return f"{share_text(ns / self.span)} of the run ({self.time(ns)})"
