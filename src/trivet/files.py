"""Writing files so that a crash leaves the old one or the new one, never half."""

import contextlib
import os
import tempfile
from pathlib import Path

from trivet.errors import InputError


def write_whole(
    path: Path, content: str | bytes, *, mode: int = 0o600, overwrite: bool = True, durable: bool = True
) -> None:
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                os.fchmod(descriptor, mode)
                file.flush()
                if durable:
                    os.fsync(descriptor)
            if not overwrite:
                path.touch(mode, exist_ok=False)
            Path(temporary).replace(path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                Path(temporary).unlink()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
