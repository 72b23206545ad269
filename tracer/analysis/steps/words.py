"""What the rows of steps cannot show."""

from collections import Counter

from wavespan.analysis.steps.shapes import MOST_GROUPS, OTHER_STEPS
from wavespan.schemas.trace import ProcessTrace


def step_notes(counts: Counter[str], listed: int, has_pool: bool) -> list[str]:
    """From the counts that `Steps` keeps."""
    notes = {
        f"Matching ranges inside another that matches ({counts['nested']:,}) are part of that "
        "step, and no steps of their own.": counts["nested"],
        f"Steps that the recording or a filter has cut ({counts['partial']:,}) are marked "
        "`partial`, and left out of the steps' statistics.": counts["partial"],
        "The input was recorded or written with a filter. Where kernels are missing from it, "
        "their time counts as the steps' idle time.": counts["filtered"],
        f"Of {counts['steps']:,} steps, the {listed:,} slowest are listed. "
        "The statistics cover all.": listed < counts["steps"],
        f"Shapes of steps after the first {MOST_GROUPS} are pooled as {OTHER_STEPS}.": has_pool,
    }
    return [note for note, applies in notes.items() if applies]


def why_no_steps(processes: list[ProcessTrace], has_steps: bool, offered: str) -> str:
    """What to pass or to record. `offered` names some of the ranges."""
    if has_steps:
        return "No kernel of any step passes the filters."
    pattern = next((process.catalogue.definitions.step for process in processes), None)
    problem = f"No range has a match of --step {pattern!r}."
    if pattern is None:
        problem = "The input has no steps: neither ProfilerStep ranges nor graph launches."
    if offered:
        return (
            f"{problem} Give --step a part of the text of a step's range. The input has {offered}."
        )
    return (
        f"{problem} Put a range around each step, such as `wavespan.range('step')`, and give "
        "--step its text; or call `step()` on PyTorch's profiler; or, if the program replays "
        "graphs, trace its HIP calls."
    )
