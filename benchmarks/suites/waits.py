"""Everything else that a user waits for, each on a small and a large input."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import corpus, plans
from benchmarks.bench import COLD, EDIT, UNCHANGED, Bench, Cases, by_case
from benchmarks.process import BIN, Failed, Timing, program
from benchmarks.project import FLOW, MATERIALIZE, Project
from benchmarks.tables import TIMING_COLUMNS, Row, print_table, timing_cells
from benchmarks.tallies import tallies_in

_EDITS = 100
_TEXT_ONLY_MODEL = "deepseek/deepseek-chat"  # a provider that takes no PDFs, so their text is extracted


def _flows(bench: Bench, count: int) -> list[Row]:
    project = bench.project("waits-flows", notes=10)
    project.add_flow(plans.REPORT)
    for number in range(1, count):
        project.add_flow(plans.REPORT, f"other{number}", targets={"out": f"../others/{number}"})
    project.run()
    listing = partial(project.time, [BIN / "dagster", "asset", "list", "-f", "definitions.py"], prints=FLOW)
    runs = {"`dagster asset list`": listing, "run one, unchanged": project.run}
    return _rows({name: project.repeated(bench.repeat, run) for name, run in runs.items()})


def _sensor(bench: Bench, files: int) -> list[Row]:
    project = bench.project("waits-sensor", files)
    project.add_flow(plans.LOOK)  # what a run did with the files is nothing to a tick

    def tick(says: str) -> Timing:
        return project.as_reported(project.time(program("sensor_tick"), prints=says))

    def tick_after_a_run() -> Timing:
        project.time(MATERIALIZE)
        corpus.edit_one(project.notes, 0.5)
        return tick("Waiting for the files to settle")

    edited = project.repeated(bench.repeat, tick_after_a_run)
    project.time(MATERIALIZE)
    idle = project.repeated(bench.repeat, partial(tick, "Nothing has changed"))
    return _rows({"an idle tick": idle, "a tick after an edit": edited})


def _pdfs(bench: Bench, count: int) -> list[Row]:
    rows = []
    for way, settings in {"sent whole": {}, "as text": {"model": _TEXT_ONLY_MODEL}}.items():
        project = bench.project("waits-pdfs")
        corpus.write_pdfs(project.notes, count)
        rows += _rows(_history(bench, project, plans.FILE_EACH, **settings), f"{way}: ")
    return rows


def _long_text(bench: Bench, kilobytes: int) -> list[Row]:
    project = bench.project("waits-text")
    corpus.write_long_text(project.notes, 1000 * kilobytes)
    return _rows(_history(bench, project, plans.FILE_EACH))


def _table(bench: Bench, count: int) -> list[Row]:
    rows = []
    kinds: list[tuple[str, plans.Plan, dict[str, Any]]] = [
        ("CSV", plans.CSV, {}),
        ("XLSX", plans.XLSX, {}),
        ("SQLite", plans.SQLITE, {"targets": ["out"]}),
    ]
    for kind, plan, settings in kinds:
        project = bench.project("waits-table")
        corpus.write_ledgers(project.notes, count, rows_a_file=100, topics=50)
        rows += _rows(_history(bench, project, plan, **settings), f"{kind}: ")
    return rows


def _groups(bench: Bench, count: int) -> list[Row]:
    project = bench.project("waits-groups")
    corpus.write_ledgers(project.notes, 10 * count, rows_a_file=10, topics=count)
    cases = _history(bench, project, plans.GROUPS)
    if len(list(project.out.glob("*.md"))) != count:
        raise Failed(f"{project.out} does not hold one file for each of {count} groups.")
    return _rows(cases)


def _show(bench: Bench, files: int) -> list[Row]:
    project = _reported_on(bench, "waits-show", files)
    file = corpus.file_at(project.notes, 0.5)
    [tally] = tallies_in(file.read_bytes())
    show = [BIN / "cocoagents", "show", FLOW]
    item = [*show, file.relative_to(project.notes)]
    runs = {
        "the plan": partial(project.time, show, prints="for_each"),
        "one item": partial(project.time, item, prints=str(tally._replace(depth=1))),
    }
    return _rows({name: project.repeated(bench.repeat, run) for name, run in runs.items()})


def _state(bench: Bench, files: int) -> list[Row]:
    project = _reported_on(bench, "waits-state", files)
    state = project.folder / ".cocoagents"
    inputs, cold = _megabytes(project.notes), _megabytes(state)
    project.run(program("many_edits", _EDITS))
    return [[inputs, cold, _megabytes(state), f"{project.traffic.calls:,}"]]


def _history(bench: Bench, project: Project, plan: plans.Plan, **settings: Any) -> Cases:
    project.add_flow(plan, **settings)
    return by_case(bench.runs(project, project.run, (COLD, UNCHANGED, EDIT)))


def _reported_on(bench: Bench, name: str, files: int) -> Project:
    project = bench.project(name, files)
    project.add_flow(plans.REPORT)
    project.run()
    return project


def _rows(cases: Cases, prefix: str = "") -> list[Row]:
    return [[prefix + name, *timing_cells(timing)] for name, timing in cases.items()]


def _megabytes(folder: Path) -> str:
    """As allocated on the disk, since a database file may be sparse."""
    return f"{sum(path.stat().st_blocks for path in folder.rglob('*')) * 512 / 1e6:,.1f}"


class Wait(NamedTuple):
    measure: Callable[[Bench, int], list[Row]]
    unit: str
    small: int
    large: int
    columns: Row = ("case", *TIMING_COLUMNS)


WAITS = {
    "flows": Wait(_flows, "flows", 2, 200),
    "sensor": Wait(_sensor, "files", 100, 100_000),
    "pdfs": Wait(_pdfs, "PDFs of 3 pages", 10, 1000),
    "text": Wait(_long_text, "kB in one file", 500, 50_000),
    "table": Wait(_table, "rows", 1000, 100_000),
    "groups": Wait(_groups, "groups", 10, 1000),
    "show": Wait(_show, "files", 100, 10_000),
    "state": Wait(
        _state, "files", 100, 10_000, ("inputs, MB", "state, MB", f"after {_EDITS} edits, MB", "their calls")
    ),
}


def run(bench: Bench) -> None:
    print("Whole commands, but for a sensor's tick, which is the first in a process that has just loaded.\n")
    for name, wait in WAITS.items():
        if bench.wants(name):
            print(f"### {name}\n")
            rows: list[Row] = []
            for size in sorted({min(wait.small, bench.scaled(wait.large)), bench.scaled(wait.large)}):
                with bench.attempt(f"{name} at {size:,}"):
                    rows += [[f"{size:,}", *row] for row in wait.measure(bench, size)]
            print_table([wait.unit, *wait.columns], rows)
