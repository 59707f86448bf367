"""The engine alone: our buckets and single turn, against a flat layout of two turns on CocoIndex."""

from benchmarks import plans
from benchmarks.bench import COLD, EDIT, OURS, UNCHANGED, Bench, Runs
from benchmarks.process import program
from benchmarks.tables import Targets, print_timings

PROGRAMS = {OURS: "our_engine", "flat": "flat_engine"}


def run(bench: Bench) -> None:
    print(
        f"{bench.files:,} files, each mapped into a collection by a model in the same process. Seconds and"
        " CPU seconds leave out imports.\n"
    )
    results = bench.compare("engine", {name: _runs(bench, name) for name in PROGRAMS})
    print_timings(results)

    targets = Targets(results)
    targets.speed(COLD, "flat", must=2)
    targets.speed(UNCHANGED, "flat")
    targets.speed(EDIT, "flat", must=30)
    targets.print()


def _runs(bench: Bench, name: str) -> Runs:
    project = bench.project(f"engine-{name}", bench.files)
    project.add_flow(plans.COLLECT, targets={"out": "../unused"})
    command = program(PROGRAMS[name])
    yield from bench.runs(project, lambda: project.as_reported(project.run(command)), (COLD, UNCHANGED, EDIT))
