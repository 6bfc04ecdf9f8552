"""What one `trivet lab` command leaves for the next."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from trivet.files import write_whole
from trivet.lab.folder import LabFolder


class Record(BaseModel):
    format: Literal[1] = 1
    source: Path
    """The user's cluster file."""
    port: int
    """On loopback, leading to the Kubernetes API."""
    has_secrets: bool = False
    stored_secrets: set[str] = set()
    real_files: set[Path] = set()
    real_variables: set[str] = set()
    """With `real_files`, where the user's real credentials are."""

    @classmethod
    def read(cls, folder: LabFolder) -> "Record | None":
        try:
            return cls.model_validate_json(folder.record.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def write(self, folder: LabFolder) -> None:
        write_whole(folder.record, self.model_dump_json())
