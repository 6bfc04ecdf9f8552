"""The ordinary observation, in which no one part can use up the time of the others."""

import asyncio
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from trivet.cluster.observe import Observer
from trivet.cluster.world import Seen, World
from trivet.distribution import Machine, State
from trivet.errors import TrivetError, UnreachableError
from trivet.proxmox.fleet import FleetView

T = TypeVar("T")


async def within(seconds: float, asking: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(asking, max(seconds, 0))
    except TimeoutError:
        raise UnreachableError(f"no answer within {max(seconds, 0):.1f} s") from None


@dataclass(frozen=True)
class _Hurried(Observer):
    seconds: float = 0

    async def view(self) -> FleetView:
        try:
            return await within(self.seconds, super().view())
        except TrivetError as error:
            return FleetView(silent=(f"Proxmox: {error}",))

    async def find(self, name: str, view: FleetView, listed: Mapping[str, Any] | None = None) -> Seen:
        try:
            return await within(self.seconds, super().find(name, view, listed))
        except TrivetError as error:
            node = next((each for each in self.cluster.nodes if each.name == name), None)
            address = str(node.address) if node and node.address else None
            return Seen(name, node, Machine(State.SILENT, address, str(error)), view.guests.get(name))


async def look(observer: Observer, seconds: float) -> World:
    """Proxmox and the machines get a third of the time each; what has not answered by then is unknown."""
    return await within(seconds, _Hurried(**vars(observer), seconds=seconds / 3).look())
