"""How busy we keep a slow provider."""

from math import ceil

from benchmarks import plans
from benchmarks.bench import Bench
from benchmarks.process import Failed
from benchmarks.tables import Bound, print_table

_LATENCY = 0.5
_CONCURRENCY = 64
_SHARE = Bound(90, unit="%")
_STEPS = {"fan-out": 1, "first reduce level": 2}  # by the depth of their calls


def run(bench: Bench) -> None:
    files = bench.files
    print(
        f"{files:,} files, {_LATENCY * 1000:.0f} ms a call, concurrency {_CONCURRENCY}, and a reduce"
        " threshold low enough for a wide level. Timed at the server, from a step's first request to its last"
        f" reply. The ideal is one latency for each {_CONCURRENCY} calls, rounded up.\n"
    )
    project = bench.project("latency", files)
    project.add_flow(plans.WIDE_REDUCE, max_concurrency=_CONCURRENCY)
    project.latency = _LATENCY
    project.run()

    rows = []
    for step, depth in _STEPS.items():
        if not (level := project.traffic.levels.get(depth)):
            raise Failed(f"The server saw no {step}.")
        seconds, ideal = level.last_reply - level.first_request, ceil(level.calls / _CONCURRENCY) * _LATENCY
        share = 100 * ideal / seconds
        rows.append(
            [step, f"{level.calls:,}", f"{seconds:.2f}", f"{ideal:.2f}", f"{share:.1f}%", _SHARE.judge(share)]
        )
    print_table(["step", "calls", "seconds", "ideal", "share of the ideal", "must reach"], rows)
