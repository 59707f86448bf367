"""LiteLLM on several cores. A call takes it 3 to 10 ms of CPU, so a quick provider outruns one process."""

import asyncio
import json
import os
from collections.abc import Mapping
from time import monotonic, process_time
from typing import Any

from dagster_cocoagents.errors import FlowError, TransientError
from dagster_cocoagents.models.caller import SAMPLE_CALLS, Caller
from dagster_cocoagents.models.conversation import Reply, Request
from dagster_cocoagents.models.helper_process import HelperProcess
from dagster_cocoagents.models.litellm_client import LiteLLMClient
from dagster_cocoagents.models.litellm_runtime import runtime
from dagster_cocoagents.models.retries import RateLimited

MAX_PROCESSES = 4
BUSY_SHARE = 0.6  # of a core. Beyond it, calls wait for one another.


class LiteLLMPool(LiteLLMClient):
    """Calls from this process, and adds helper processes one by one while all that it has are busy."""

    def __init__(
        self,
        api_base: str | None,
        api_key: str | None,
        options: Mapping[str, Any],
        max_processes: int = MAX_PROCESSES,
    ) -> None:
        super().__init__(api_base, api_key, options)
        self._client_arguments = (api_base, api_key, dict(options))
        self._max_processes = min(max_processes, usable_cores()) if _is_plain(options) else 1
        self._here = Caller(super().complete, process_time)
        self._callers = [self._here]  # those that take new calls
        self._helper_tasks: dict[Caller, asyncio.Task[None]] = {}
        self._sampled_calls, self._sample_start = 0, monotonic()

    async def complete(self, request: Request) -> Reply:
        caller = min(self._callers, key=lambda caller: caller.load)
        try:
            reply = await caller.call(request, spaced=len(self._callers) > 1)
        except (FlowError, TransientError) as error:
            if caller is self._here or caller.has_answered or isinstance(error, RateLimited):
                raise
            # The cause may be the helper's alone, such as a certificate that only this process trusts.
            self._dismiss(caller)
            raise TransientError(str(error), getattr(error, "retry_after", None)) from None
        finally:
            if caller not in self._callers and not caller.load:
                self._helper_tasks[caller].cancel()
        self._grow_if_busy()
        return reply

    async def close(self) -> None:
        for task in self._helper_tasks.values():
            task.cancel()
        await asyncio.gather(*self._helper_tasks.values(), return_exceptions=True)

    def _grow_if_busy(self) -> None:
        self._sampled_calls += 1
        if self._sampled_calls < SAMPLE_CALLS:
            return
        needed = self._sampled_calls * min(caller.seconds_a_call for caller in self._callers)
        available = (monotonic() - self._sample_start) * len(self._callers)
        self._sampled_calls, self._sample_start = 0, monotonic()
        if needed > BUSY_SHARE * available and self._may_grow():
            helper = HelperProcess()
            caller = Caller(helper.complete, lambda: helper.cpu_seconds, self._here.seconds_a_call)
            self._helper_tasks[caller] = asyncio.create_task(self._employ(helper, caller))

    def _may_grow(self) -> bool:
        # If not, one is still starting, or one has failed and the next would too.
        all_at_work = all(caller in self._callers for caller in self._helper_tasks)
        return all_at_work and len(self._callers) < self._max_processes and runtime().is_as_installed()

    async def _employ(self, helper: HelperProcess, caller: Caller) -> None:
        try:
            await helper.run(self._client_arguments, on_ready=lambda: self._callers.append(caller))
        finally:
            self._dismiss(caller)

    def _dismiss(self, caller: Caller) -> None:
        if caller in self._callers:
            self._callers.remove(caller)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_plain(options: Mapping[str, Any]) -> bool:
    """A function or a client object among them means nothing in another process."""
    try:
        json.dumps(dict(options))
    except TypeError:
        return False
    return True
