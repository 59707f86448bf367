"""A folder that one system works in: it reads `notes/`, writes `out/`, and keeps its caches there."""

import json
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from benchmarks.plans import CONCURRENCY, Plan
from benchmarks.process import BIN, Command, Failed, Timing, medians, timed
from benchmarks.server import Server, Traffic
from benchmarks.tallies import tallies_under

PROGRAMS = Path(__file__).parent / "programs"
FLOW = "flow"
MATERIALIZE: Command = [BIN / "dagster", "asset", "materialize", "-f", "definitions.py", "--select", FLOW]

Change = Callable[[Path, float], None]


class Project:
    def __init__(self, folder: Path, server: Server) -> None:
        self.folder, self.notes, self.out = folder, folder / "notes", folder / "out"
        self.server, self.latency, self.limit_seconds = server, 0.0, math.inf
        self.traffic, self.printed = Traffic(), ""  # of the last run
        home = folder / "home"
        self.environment = {
            "HOME": str(home),
            "DAGSTER_HOME": str(home),
            "OPENAI_BASE_URL": server.url,
            "OPENAI_API_KEY": "unused",
        }
        if folder.exists():
            shutil.rmtree(folder)
        for part in (self.notes, self.out, home, folder / "flows"):
            part.mkdir(parents=True)
        (home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
        shutil.copy(PROGRAMS / "definitions.py", folder)

    def add_flow(self, plan: Plan, name: str = FLOW, **front_matter: Any) -> None:
        places = {"sources": {"notes": "../notes"}, "targets": {"out": "../out"}}
        keys = json.dumps({**places, "max_concurrency": CONCURRENCY, **front_matter})
        (self.folder / "flows" / f"{name}.md").write_text(f"---\n{keys}\n---\n{plan.prompt}\n")

    def time(self, command: Command, *, prints: str = "") -> Timing:
        self.server.reset(self.latency)
        timing, self.printed = timed(command, self.folder, self.environment, self.limit_seconds)
        self.traffic = self.server.reset()
        if prints not in self.printed:
            raise Failed(f"The run in {self.folder} did not print {prints!r}.")
        return replace(timing, calls=self.traffic.calls, request_bytes=self.traffic.request_bytes)

    def run(self, command: Command = MATERIALIZE) -> Timing:
        """Time a command that brings `out/` up to date, and check that it did."""
        timing = self.time(command)
        wanted = sum(tally.amount for tally in tallies_under(self.notes))
        found = sum(tally.amount for tally in tallies_under(self.out) if tally.depth)
        if found != wanted:
            raise Failed(f"The outputs in {self.out} add up to {found}, and the inputs to {wanted}.")
        return timing

    def as_reported(self, timing: Timing) -> Timing:
        """For a program that times a part of itself, and prints its figures as a last line of JSON."""
        return replace(timing, **json.loads(self.printed.splitlines()[-1]))

    def repeated(self, times: int, run: Callable[[], Timing], change: Change | None = None) -> Timing:
        return medians(list(self.repeats(times, run, change)))

    def repeats(self, times: int, run: Callable[[], Timing], change: Change | None) -> Iterator[Timing]:
        """Changes are spread evenly over the files, since their place decides what some systems pay."""
        for repeat in range(times):
            if change:
                change(self.notes, (repeat + 0.5) / times)
            yield run()
