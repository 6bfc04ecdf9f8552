"""The service manager: the units that are loaded, timers, and the way down."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from trivet.lab.linux import times, unit_files
from trivet.lab.linux.calls import CommandError
from trivet.lab.linux.service import Service, Unit
from trivet.lab.linux.unit_files import UnitFile

logger = logging.getLogger(__name__)


class Manager:
    def __init__(self) -> None:
        self.exit_status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.booted = time.time()
        self._units: dict[str, Unit] = {}
        self._jobs: set[asyncio.Task[None]] = set()

    def find(self, name: str) -> Unit | None:
        """A unit that runs or is enabled stays as it was read, until `reload`."""
        unit = self._units.get(name)
        if unit and (unit.running or name in unit_files.enabled()):
            return unit
        file = unit_files.load(name)
        if file is None:
            return None
        if unit is None:
            unit = self._units[name] = Timer(file, self) if name.endswith(".timer") else Service(file)
        unit.file = file
        return unit

    def unit(self, name: str, verb: str = "start") -> Unit:
        unit = self.find(name)
        if unit is None:
            raise CommandError(f"Failed to {verb} {name}: Unit {name} not found.", 5)
        if unit.file.masked and verb != "stop":
            raise CommandError(f"Failed to {verb} {name}: Unit {name} is masked.")
        return unit

    def reload(self) -> None:
        for name, unit in self._units.items():
            unit.file = unit_files.load(name) or unit.file

    async def start(self, name: str) -> None:
        unit = self.unit(name)
        after = unit.file.words("Unit.After")
        for wanted in unit.file.words("Unit.Wants") + unit.file.words("Unit.Requires"):
            if (other := self.find(wanted)) and not other.running:
                job = self.in_background(other.start())
                await asyncio.wait([job], timeout=None if wanted in after else 0)
        await unit.start()

    async def stop(self, name: str) -> None:
        unit = self.unit(name, "stop")
        for other in list(self._units.values()):
            ties = [each for key in ("BindsTo", "PartOf", "Requires") for each in other.file.words(f"Unit.{key}")]
            if name in ties and other.running:
                await other.stop()
        await unit.stop()

    def start_enabled(self) -> None:
        for name in unit_files.enabled():
            self.in_background(self.start(name))

    def in_background(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def logged() -> None:
            try:
                await job
            except CommandError as error:
                logger.warning("%s", error)

        task = asyncio.create_task(logged())
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task

    def shut_down(self, status: int) -> None:
        async def stop_all() -> None:
            await asyncio.gather(*(unit.stop() for unit in self._units.values()), return_exceptions=True)
            with suppress(asyncio.InvalidStateError):
                self.exit_status.set_result(status)

        self.in_background(stop_all())


class Timer(Unit):
    """Ignores `Persistent` and random delays."""

    def __init__(self, file: UnitFile, manager: Manager) -> None:
        super().__init__(file)
        self._manager = manager

    async def start(self) -> None:
        if not self.running:
            try:
                self._next(time.time(), None)
            except (ValueError, KeyError) as error:
                raise CommandError(f"Failed to start {self.file.name}: Unit has a bad unit file setting.") from error
            self.state, self.detail = "active", "waiting"
            self._life = asyncio.create_task(self._live())

    def _next(self, started: float, last: float | None) -> float | None:
        events = [times.next_event(each, datetime.now(UTC)) for each in self.file.every("Timer.OnCalendar")]
        moments = [event.timestamp() for event in events if event]
        since = {"OnUnitActiveSec": last, "OnUnitInactiveSec": last}
        since |= {"OnBootSec": self._manager.booted, "OnStartupSec": self._manager.booted, "OnActiveSec": started}
        for key, origin in since.items():
            moments += [origin + times.seconds(span) for span in self.file.every(f"Timer.{key}") if origin]
        return min((moment for moment in moments if last is None or moment > last), default=None)

    async def _live(self) -> None:
        started, last = time.time(), None
        service = self.file.one("Timer.Unit", self.file.name.removesuffix("timer") + "service")
        while moment := self._next(started, last):
            await asyncio.sleep(moment - time.time())
            await asyncio.wait([self._manager.in_background(self._manager.start(service))])
            last = time.time()
        self.detail = "elapsed"
