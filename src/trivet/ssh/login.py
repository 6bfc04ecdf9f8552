"""Where and as whom to log in, and how that can go wrong."""

from dataclasses import dataclass
from pathlib import Path

from trivet.errors import UnreachableError
from trivet.spec import Node


class StrangerError(UnreachableError):
    """Something answers that is not the machine that we know, or that does not know us."""


class UnwelcomeError(UnreachableError):
    """None of our keys is let in."""


@dataclass(frozen=True)
class Login:
    address: str
    port: int
    user: str
    key: Path | None = None

    @staticmethod
    def of(node: Node) -> "Login":
        assert node.ssh
        return Login(node.ssh.address, node.ssh.port, node.ssh.user, node.ssh.key)

    @property
    def name(self) -> str:
        """As in known_hosts."""
        return self.address if self.port == 22 else f"[{self.address}]:{self.port}"
