"""Progress on standard error: a live table on a terminal, plain lines elsewhere."""

import sys
import time
from typing import TYPE_CHECKING

from trivet.cli.output import printable, say
from trivet.engine.activity import Progress, StoppedError
from trivet.engine.plan import Step

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table


def progress_display() -> Progress:
    return LiveTable() if sys.stderr.isatty() else PlainLines()


def _ending(step: Step, seconds: float, error: BaseException | None) -> str:
    stopped = isinstance(error, StoppedError) or not isinstance(error, Exception)
    word = "done" if error is None else "stopped" if stopped else "FAILED"
    return f"{word:7} {step.action} {step.target} ({seconds:.1f} s)"


class PlainLines(Progress):
    def __init__(self) -> None:
        self._said: dict[Step, str] = {}

    def say(self, text: str) -> None:
        say(text)

    def started(self, step: Step) -> None:
        say(f"{'start':7} {step.action} {step.target}")

    def noted(self, step: Step, text: str) -> None:
        if self._said.get(step) != text:
            self._said[step] = text
            say(f"{'':7} {step.action} {step.target}: {text}")

    def ended(self, step: Step, seconds: float, error: BaseException | None) -> None:
        say(_ending(step, seconds, error))


class LiveTable(Progress):
    """Holds the terminal only while steps run, so that a question in between can be asked."""

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, highlight=False)
        self._running: dict[Step, tuple[float, str]] = {}
        self._live: Live | None = None

    def say(self, text: str) -> None:
        self._console.print(printable(text))

    def started(self, step: Step) -> None:
        from rich.live import Live

        self._running[step] = time.monotonic(), ""
        if self._live is None:
            self._live = Live(console=self._console, get_renderable=self._table, transient=True, redirect_stdout=False)
            self._live.start()

    def noted(self, step: Step, text: str) -> None:
        if step in self._running:
            self._running[step] = self._running[step][0], text

    def ended(self, step: Step, seconds: float, error: BaseException | None) -> None:
        del self._running[step]
        if self._live and not self._running:
            self._live.stop()
            self._live = None
        self._console.print(printable(_ending(step, seconds, error)), style="red" if error else "green")

    def _table(self) -> "Table":
        from rich.table import Table

        table = Table.grid(padding=(0, 2))
        for step, (start, note) in list(self._running.items()):
            table.add_row(f"{time.monotonic() - start:4.0f} s", step.action, printable(step.target), printable(note))
        return table
