"""The analyses of a trace together."""

import importlib
from collections.abc import Iterable, Sequence

from wavespan.analysis import ANALYSES
from wavespan.analysis.base import Analysis, Survey
from wavespan.analysis.columns import Row, View
from wavespan.analysis.processes import straggler
from wavespan.schemas.records.gpu import Untimed
from wavespan.schemas.trace import Trace


def _analysis(name: str) -> type[Analysis]:
    members = vars(importlib.import_module(f"wavespan.analysis.{name}")).values()
    classes = (each for each in members if isinstance(each, type) and issubclass(each, Analysis))
    return {vars(each).get("name"): each for each in classes}[name]


def _views(analysis: Analysis, untimed: int) -> list[View]:
    """In an input with untimed dispatches, a sum of no times is not a measured zero."""
    rows, unknown = analysis.result, dict.fromkeys(analysis.timed)
    if untimed and unknown:
        rows = [row if any(row[key] for key in unknown) else row | unknown for row in rows]
    views = analysis.views()
    return [view._replace(rows=rows) if view.rows is analysis.result else view for view in views]


class Summary:
    """The named analyses and nothing else. Without names all, and the figures of the whole run."""

    def __init__(self, trace: Trace, names: Sequence[str] = (), by_grid: bool = False) -> None:
        self.trace, self.whole = trace, not names
        self.survey = survey = Survey(trace, by_grid)
        wanted = {name: _analysis(name) for name in names or ANALYSES}
        survey.read_in_step(wanted.values(), all_kinds=self.whole)
        self.analyses = {name: survey.of(each) for name, each in wanted.items()}
        analyses = self.analyses.values()
        asked = trace.processes if any(each.timed for each in analyses) else ()
        untimed = sum(len(batch) for each in asked for batch in each.batches(Untimed, ["kernel"]))
        self._untimed = untimed
        lists: Row = {}
        for each in analyses:
            lists |= {each.name: each.result, **each.extras()}
        self.views = {each.name: _views(each, untimed) for each in analyses}
        self.lacking = {each.name: words for each in analyses if (words := each.lacking())}
        duration = {"duration_ns": survey.window.last - survey.window.first}
        remarks: Row = {"lacking": self.lacking, "losses": trace.losses}
        remarks["notes"] = self.notes_on(self.analyses)
        self.figures: Row
        if self.whole:
            counts = {row["category"]: row["count"] for row in lists["categories"]}
            totals = {"counts": counts, **duration, "untimed": untimed}
            self.figures = {**totals, **lists, "straggler": straggler(survey), **remarks}
        else:
            self.figures = {**duration, **lists, **remarks}

    def notes_on(self, names: Iterable[str]) -> list[str]:
        """The input's notes, and those of these analyses."""
        notes = self.trace.notes + [note for name in names for note in self.analyses[name].notes()]
        if untimed := self._untimed:
            notes.append(f"Untimed dispatches ({untimed:,}) count as calls, but in no time figure.")
        return list(dict.fromkeys(notes))


def summarise(trace: Trace) -> Row:
    """What `summary --json` prints. docs/analysis.md defines each key."""
    return Summary(trace).figures
