"""How busy we keep a slow provider."""

from math import ceil
from statistics import median

from benchmarks import plans
from benchmarks.bench import Bench
from benchmarks.process import Failed
from benchmarks.server import Level
from benchmarks.tables import Bound, print_table

_LATENCY = 0.5
_CONCURRENCY = 64
_SHARE = Bound(90, unit="%")
_STEPS = {"fan-out": 1, "first reduce level": 2}  # by the depth of their calls


def run(bench: Bench) -> None:
    print(
        f"{bench.files:,} files, {_LATENCY * 1000:.0f} ms a call, concurrency {_CONCURRENCY}, and a reduce"
        " threshold low enough for a wide level. Timed at the server, from a step's first request to its last"
        f" reply. The ideal is one latency for each {_CONCURRENCY} calls, rounded up.\n"
    )
    runs = [_cold_run(bench) for _ in range(bench.repeat)]
    rows = []
    for step, depth in _STEPS.items():
        shares = [_share_of_ideal(levels[depth]) for levels in runs]
        each, middle = ", ".join(f"{share:.1f}%" for share in shares), median(shares)
        rows.append([step, f"{runs[0][depth].calls:,}", each, f"{middle:.1f}%", _SHARE.judge(middle)])
    print_table(["step", "calls", "share of the ideal, by run", "median", "must reach"], rows)


def _cold_run(bench: Bench) -> dict[int, Level]:
    project = bench.project("latency", bench.files)
    project.add_flow(plans.WIDE_REDUCE, max_concurrency=_CONCURRENCY)
    project.latency = _LATENCY
    project.run()
    for step, depth in _STEPS.items():
        if depth not in project.traffic.levels:
            raise Failed(f"The server saw no {step}.")
    return project.traffic.levels


def _share_of_ideal(level: Level) -> float:
    return 100 * ceil(level.calls / _CONCURRENCY) * _LATENCY / (level.last_reply - level.first_request)
