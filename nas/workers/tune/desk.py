"""Where a Tune trial waits for its order, and leaves word of its progress."""

import asyncio
from collections import defaultdict
from typing import Any

from nas.workers.messages import Ready


class Desk:
    """An actor that holds nothing of value: if it restarts, waiting trials say `Ready` again."""

    def __init__(self) -> None:
        self._orders = defaultdict[str, asyncio.Future[bytes]](asyncio.Future)
        self._messages = asyncio.Queue[tuple[str, Any]]()

    async def take(self, trial: str) -> bytes:
        """Ray repeats a call whose connection broke, so every call that waits gets the order."""
        self._messages.put_nowait((trial, Ready()))
        order = await self._orders[trial]
        self._orders.pop(trial, None)
        return order

    async def give(self, trial: str, order: bytes) -> None:
        if not (awaited := self._orders[trial]).done():
            awaited.set_result(order)

    async def post(self, trial: str, message: object) -> None:
        self._messages.put_nowait((trial, message))

    async def collect(self) -> list[tuple[str, Any]]:
        first = await self._messages.get()
        return [first, *(self._messages.get_nowait() for _ in range(self._messages.qsize()))]
