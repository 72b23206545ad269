"""How long each step or token took, and what the slowest did differently."""

import functools
from collections import Counter, defaultdict

import numpy as np

from wavespan.analysis.base import Analysis, Survey
from wavespan.analysis.columns import Row, View
from wavespan.analysis.kernels import is_sampled
from wavespan.analysis.processes import identity
from wavespan.analysis.steps.groups import PARTS, StepGroup, step_at
from wavespan.analysis.steps.measure import CUTS, UNKNOWN, MeasuredSteps
from wavespan.analysis.steps.series import StepSeries, bucket_width
from wavespan.analysis.steps.shapes import MOST_GROUPS, OTHER_STEPS, SharedName, StepShapes
from wavespan.analysis.steps.slowest import difference, kernel_times
from wavespan.analysis.steps.views import GROUP_COLUMNS, SLOWEST_COLUMNS, STEP_COLUMNS
from wavespan.analysis.steps.words import step_notes, why_no_steps
from wavespan.schemas.streams.backlog import Backlog, concatenated, rows_of
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.spill import Columns, Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.owners.rule import Unplaced, knows_kernels
from wavespan.stages.owners.steps import step_ownership
from wavespan.stages.select.marked import OfferedTexts

MOST_STEPS = 10_000
SLOWEST_KEPT = 1000  # of more than that
_FEWEST_TO_COMPARE = 3
_OF_KERNELS = ("kernels", "kernel_ns", *(f"{part}_ns" for part in PARTS))
_EXTENT = ("number", "group", "start", "last")
_FIGURES = (*_OF_KERNELS, "host_ns", "span_ns", "period_ns", "length_ns")


class Steps(Analysis):
    """By process and number. The statistics are in `extras`."""

    name, title, columns = "steps", "Each step", STEP_COLUMNS
    in_step = True

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._processes: list[ProcessTrace] = []  # that have steps
        self._shapes, self._groups = StepShapes(), dict[int, StepGroup]()
        self._kept: list[Columns] = []
        self._series: list[Row] = []
        # For sampled counters: the `_EXTENT` of each process's whole steps, by its `id`.
        self.extents: dict[int, Backlog] = defaultdict(functools.partial(Backlog, Spill()))
        self._is_sampled = is_sampled(survey.trace)
        self._counts, self._unplaced = Counter[str](), Unplaced()
        self._ownerships = {id(each): step_ownership(each) for each in survey.trace.processes}
        self._offered = OfferedTexts()

    @functools.cached_property
    def _width(self) -> int:
        return bucket_width([each.steps.events.rows for each in self._ownerships.values()])

    def add(self, process: ProcessTrace) -> None:
        ownership = self._ownerships[id(process)]
        if not ownership.steps:
            self._offered.add(process)
            return
        self._processes.append(process)
        measured = MeasuredSteps(process, ownership)
        series = StepSeries(ownership.steps.events.rows, self._width)
        is_unplaced = ownership.by_run_time() and ownership.steps_are_replays
        for steps in measured:
            if is_unplaced or not knows_kernels(process):
                steps.update(dict.fromkeys(_OF_KERNELS, np.full(len(steps["name"]), UNKNOWN)))
            series.add(whole := self._add_steps(steps))
            if self._is_sampled:
                self.extents[id(process)].add({name: whole[name] for name in _EXTENT})
        self._series += [self._owner(-1) | row for row in series.rows(self.survey.window.first)]
        self._counts["nested"] += ownership.nested_matches
        self._counts["filtered"] += ownership.whole.catalogue.is_filtered
        if not is_unplaced:
            self._unplaced.add(ownership)

    def _add_steps(self, steps: Columns) -> Columns:
        """Returns those that are whole."""
        size, is_whole = len(steps["name"]), (steps["kernels"] > 0) & (steps["partial"] == 0)
        steps |= {
            "group": np.full(size, UNKNOWN),
            "process": np.full(size, len(self._processes) - 1),
        }
        steps["group"][is_whole] = self._shapes.groups_of(rows_of(steps, is_whole))
        del steps["mix"]
        whole = rows_of(steps, is_whole)
        for group, rows in groups(whole["group"]):
            name = OTHER_STEPS if group == MOST_GROUPS else whole["name"][rows][0]
            self._groups.setdefault(group, StepGroup(SharedName(name))).add(rows_of(whole, rows))
        self._counts.update(steps=size, partial=int(np.count_nonzero(steps["partial"])))
        self._kept.append(steps)
        if self._counts["steps"] > MOST_STEPS:
            kept = concatenated(self._kept)
            slowest = np.lexsort((-kept["host_ns"], -kept["length_ns"]))[:SLOWEST_KEPT]
            self._kept = [rows_of(kept, slowest)]
        return whole

    def _owner(self, process: int) -> Row:
        return identity(self._processes[process])

    def _identity(self, step: Row) -> Row:
        return {"name": step["name"], "number": step["number"], **self._owner(step["process"])}

    @functools.cached_property
    def ranking(self) -> dict[int, int]:
        """Each group's place, by its total time."""
        ranked = sorted(self._groups, key=lambda group: -self._groups[group].total_ns)
        return {group: place for place, group in enumerate(ranked)}

    def rows(self) -> list[Row]:
        steps = [step_at(each, row) for each in self._kept for row in range(len(each["name"]))]
        steps += [group.slowest for group in self._groups.values()]
        return [
            {
                **self._identity(step),
                "offset_ns": step["start"] - self.survey.window.first,
                "group": self.ranking.get(step["group"]),
                "partial": CUTS[step["partial"]],
                **{name: None if step[name] == UNKNOWN else step[name] for name in _FIGURES},
            }
            for _, step in sorted({(s["process"], s["number"]): s for s in steps}.items())
        ]

    def _differences(self) -> dict[int, Row]:
        pairs = {
            key: (group.slowest, group.typical)
            for key, group in self._groups.items()
            if group.count >= _FEWEST_TO_COMPARE and key != MOST_GROUPS
        }
        wanted = defaultdict(list)
        for step in (step for pair in pairs.values() for step in pair):
            wanted[step["process"]].append(step)
        times = {}
        for index, steps in wanted.items():
            process = self._processes[index]
            times[index] = kernel_times(self._ownerships[id(process)], steps)
        return {
            key: self._identity(pair[0])
            | difference(*pair, *(times[step["process"]][step["number"]] for step in pair))
            for key, pair in pairs.items()
        }

    @functools.cached_property
    def groups(self) -> list[Row]:
        """A row for the steps of each shape, the largest total first."""
        differences = self._differences()
        return [
            {"group": place, **self._groups[key].row(), "slowest": differences.get(key)}
            for key, place in self.ranking.items()
        ]

    def extras(self) -> Row:
        count = self._counts["steps"]
        return {"step_count": count, "step_groups": self.groups, "step_series": self._series}

    def views(self) -> list[View]:
        """The groups, their slowest, and then the single steps."""
        single = View(self.title, self.columns, self.result)
        if not self.groups:
            return [single._replace(title="Steps")]
        slowest = [group["slowest"] for group in self.groups if group["slowest"]]
        outliers = [View("The slowest step of each group", SLOWEST_COLUMNS, slowest)]
        return [View("Steps", GROUP_COLUMNS, self.groups), *outliers * bool(slowest), single]

    def notes(self) -> list[str]:
        if not self.result:
            return []
        own = step_notes(self._counts, len(self.result), MOST_GROUPS in self._groups)
        return [*self._unplaced.notes(), *own]

    def lacking(self) -> str | None:
        if self.result:
            return None
        return why_no_steps(self.survey.trace.processes, bool(self._processes), str(self._offered))
