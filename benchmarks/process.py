"""Timing one whole process."""

import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from msgspec import Struct
from msgspec.structs import astuple

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent

_SAMPLE_SECONDS = 0.25
# All that a timed process inherits is PATH: no key, proxy, tracing or PYTHONDONTWRITEBYTECODE.
_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "PYTHONPATH": str(ROOT),
    "PYTHONUTF8": "1",
    "COCOINDEX_DISABLE_USAGE_TRACKING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",  # or it loads any `.env` above site-packages
    "PYTHON_DOTENV_DISABLED": "1",  # as DocETL would
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}

Command = Sequence[str | Path]


class Failed(Exception):
    """A run ended badly or its output was wrong, so its time does not count."""


class Timing(Struct):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    calls: float = 0
    request_bytes: float = 0


class TooSlow(Failed):
    def __init__(self, so_far: Timing) -> None:
        super().__init__(f"It was stopped after {so_far.seconds:.0f} seconds.")
        self.so_far = so_far


def medians(timings: Sequence[Timing]) -> Timing:
    return Timing(*map(median, zip(*map(astuple, timings), strict=True)))


def timed(
    command: Command, folder: Path, environment: Mapping[str, str], limit: float = math.inf
) -> tuple[Timing, str]:
    """Also returns what it printed. CPU time and memory include those of its children."""
    output, errors = folder / "stdout.log", folder / "stderr.log"
    with output.open("w") as stdout, errors.open("w") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**_ENVIRONMENT, **environment},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        with ThreadPoolExecutor(1) as thread:
            ended = threading.Event()
            peak = thread.submit(_watch, psutil.Process(process.pid), ended, started + limit)
            try:
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - started
            finally:
                ended.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    timing = Timing(seconds, usage.ru_utime + usage.ru_stime, peak.result() / 1e6)
    if seconds > limit:
        raise TooSlow(timing)
    if process.returncode:
        raise Failed(f"{Path(command[0]).name} ended with {process.returncode}. See {errors}.")
    return timing, output.read_text()


def _watch(process: psutil.Process, ended: threading.Event, deadline: float) -> int:
    """The most bytes that it and its children were seen to hold together. It is killed at the deadline."""
    peak = 0
    while not ended.wait(_SAMPLE_SECONDS):
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            if time.perf_counter() > deadline:
                process.kill()
    return peak


def program(name: str, *arguments: object, python: Path = Path(sys.executable)) -> Command:
    return [python, "-m", f"benchmarks.programs.{name}", *map(str, arguments)]
