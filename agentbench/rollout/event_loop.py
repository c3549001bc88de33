"""Running the async driver from ordinary code.

It runs on an event loop in a background thread, since the caller's thread may already have one, as in a notebook. That
loop lasts as long as the process, because an async HTTP client keeps connections to the loop that first used it.
"""

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import AsyncGenerator, Generator
from typing import TypeVar

T = TypeVar("T")


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """The loop of a process. A forked child has lost its parent's thread, and so needs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agentbench-event-loop", daemon=True).start()
    return loop


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """The items of an async generator. Closing this generator, or Ctrl-C, stops that one."""

    async def take() -> T | BaseException:
        try:
            return await anext(items)
        except BaseException as error:  # Raised inside a task, KeyboardInterrupt and SystemExit would end the loop.
            return error

    async def close() -> None:
        # One that is still running is being cancelled, which closes it too.
        with contextlib.suppress(RuntimeError):
            await items.aclose()

    loop = _loop(os.getpid())
    while True:
        taken = asyncio.run_coroutine_threadsafe(take(), loop)
        try:
            if isinstance(item := taken.result(), StopAsyncIteration):
                return
            if isinstance(item, BaseException):
                raise item
            yield item
        except BaseException:
            taken.cancel()
            asyncio.run_coroutine_threadsafe(close(), loop).result()
            raise
