"""Arguments that several commands take."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from trivet.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

DEFAULT_FILE = Path("cluster.yaml")

File = Annotated[Path, typer.Option("--file", "-f", envvar="TRIVET_FILE", help="The cluster file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Accept the plan without being asked.")]
Timeout = Annotated[str, typer.Option(metavar="DURATION", help="The longest wait for any one thing.")]
AllowDestroy = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Accept the loss of this node, volume or feature. Repeatable.")
]
AllowDowntime = Annotated[
    bool, typer.Option("--allow-downtime", help="Accept a stop of the API that cannot be avoided.")
]


def duration(text: str, option: str) -> timedelta:
    """Such as 90s, 1h30m or 7d. A bare number is seconds."""
    written = f"{text}s" if text.isascii() and text.isdigit() else text
    parts = re.findall(r"([0-9]+)(.)", written) if re.fullmatch(r"([0-9]{1,6}[smhd]){1,4}", written) else []
    seconds = sum(int(amount) * _SECONDS[unit] for amount, unit in parts)
    if not 0 < seconds <= 3650 * _SECONDS["d"]:
        raise InputError(f"{option} {text!r} is not a duration between 1s and 3650d; write one such as 90s, 15m or 7d")
    return timedelta(seconds=seconds)
