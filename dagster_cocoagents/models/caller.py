"""One process that makes model calls: what a call costs it, and when its next one should start."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic

from dagster_cocoagents.models.conversation import Reply, Request

SAMPLE_CALLS = 50
_MOST_SECONDS_A_CALL = 0.05  # any more went on other work, such as an import


@dataclass(eq=False)
class Caller:
    complete: Callable[[Request], Awaitable[Reply]]
    cpu_clock: Callable[[], float]
    seconds_a_call: float = 0.005  # of CPU, with a share of whatever else the process does
    has_answered: bool = False
    _calls: int = 0  # under way
    _cpu_seconds: float = 0.0
    _latency: float = 0.0
    _next_start: float = 0.0

    @property
    def load(self) -> float:
        return self._calls * self.seconds_a_call

    async def call(self, request: Request, *, spaced: bool) -> Reply:
        self._calls += 1
        try:
            if spaced:
                await self._wait_for_a_turn()
            started = monotonic()
            reply = await self.complete(request)
        finally:
            self._calls -= 1
        self.has_answered = True
        self._learn(monotonic() - started)
        return reply

    async def _wait_for_a_turn(self) -> None:
        """Calls that start together come back together, and each then waits out the others' CPU time."""
        now = monotonic()
        even_gap = 0.9 * self._latency / self._calls  # a little under, so that it never sets the pace
        ample_gap = 2 * self.seconds_a_call  # any wider would only delay the first calls of a step
        start = max(now, self._next_start)
        self._next_start = start + min(even_gap, ample_gap)
        await asyncio.sleep(start - now)

    def _learn(self, latency: float) -> None:
        before, self._cpu_seconds = self._cpu_seconds, self.cpu_clock()
        seconds = min(self._cpu_seconds - before, _MOST_SECONDS_A_CALL)
        self.seconds_a_call += (seconds - self.seconds_a_call) / SAMPLE_CALLS
        self._latency += (latency - self._latency) / SAMPLE_CALLS
