"""The map and reduce of `peers`, at ten times the size."""

from benchmarks import corpus, systems
from benchmarks.bench import COLD, EDIT, OURS, UNCHANGED, Bench, Runs
from benchmarks.process import TooSlow
from benchmarks.tables import Bound, Targets, print_timings

_TENTH = "cold, a tenth of the files"
_SLICED = "edit one, in slices"
_PATIENCE_SECONDS = 180


def run(bench: Bench) -> None:
    files = 10 * bench.files
    print(
        f"{files:,} files. LangGraph runs as in `peers`, once, and is stopped at {_PATIENCE_SECONDS} seconds,"
        " which makes its time a lower bound. It also runs in slices of 500, which its docs do not advise.\n"
    )
    results = bench.compare("scale", {OURS: _ours(bench, files), "langgraph": _langgraph(bench, files)})
    print_timings(results)

    targets = Targets(results)
    targets.speed(EDIT, "langgraph", must=8)
    if ours := results.get(OURS):
        if peer := results.get("langgraph"):
            against_slices = peer[_SLICED].seconds / ours[EDIT].seconds
            targets.figure("edit one: speed against langgraph in slices", against_slices, None)
        growth = ours[COLD].seconds / ours[_TENTH].seconds
        targets.figure("cold: time against a tenth of the files", growth, Bound(12, is_most=True))
        peak = max(timing.peak_mb for timing in ours.values())
        targets.figure("peak memory", peak, Bound(1000, is_most=True, unit=" MB"))
    targets.print()


def _ours(bench: Bench, files: int) -> Runs:
    yield _TENTH, systems.ours(bench.project("scale-tenth", bench.files), bench.work)()
    project = bench.project("scale-ours", files)
    yield from bench.runs(project, systems.ours(project, bench.work), (COLD, UNCHANGED, EDIT))


def _langgraph(bench: Bench, files: int) -> Runs:
    project = bench.project("scale-langgraph", files)
    in_slices = systems.langgraph_in_slices(project, bench.work)
    in_slices()  # the quick way to fill the cache, which both ways share
    for timing in project.repeats(bench.repeat, in_slices, corpus.edit_one):
        yield _SLICED, timing
    project.limit_seconds = _PATIENCE_SECONDS
    try:
        yield EDIT, project.repeated(1, systems.langgraph(project, bench.work), corpus.edit_one)
    except TooSlow as stopped:
        print(f"LangGraph did not finish. {stopped}\n")
        yield EDIT, stopped.so_far
