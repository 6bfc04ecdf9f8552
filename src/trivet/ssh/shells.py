"""Runs scripts as root on the cluster's Linux machines, over one SSH connection to each."""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asyncssh
from cryptography.hazmat.primitives import serialization

from trivet.errors import InputError, TrivetError, UnreachableError
from trivet.network import Knock
from trivet.secrets.lookup import Secrets
from trivet.secrets.scrub import scrub
from trivet.spec import Cluster, Node
from trivet.ssh import keys, script

_CONNECT_SECONDS = 4
_LOGIN_SECONDS = 20
_CHANNELS = 8  # OpenSSH allows ten on a connection


class ScriptError(TrivetError):
    """The script ran, and failed."""


class StrangerError(UnreachableError):
    """Something answers that is not the machine that we know, or that does not know us."""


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
        return keys.KnownHosts.name_of(self.address, self.port)


class Shells:
    """Machines are named by their address in the cluster, which need not be where SSH reaches them."""

    def __init__(self, cluster: Cluster, secrets: Secrets) -> None:
        self._cluster = cluster
        self._secrets = secrets
        self.known_hosts = keys.KnownHosts(cluster.secrets_path.with_name("known_hosts"))
        self._declared = {str(node.address): Login.of(node) for node in cluster.nodes if node.ssh}
        self._listed: dict[str, Login] = {}
        self._connections: dict[Login, asyncssh.SSHClientConnection] = {}
        self._connecting: dict[Login, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._channels: dict[Login, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_CHANNELS))

    async def aclose(self) -> None:
        for login in list(self._connections):
            self._drop(login)

    def learn(self, address: str, listed: Mapping[str, Any] | None) -> None:
        """From the inventory: how a machine was reached while it was in the file."""
        if listed and listed.get("ssh") and listed["address"] == address:
            ssh, shared = listed["ssh"], self._cluster.ssh
            self._listed[address] = Login(ssh["address"], ssh["port"], ssh["user"], shared and shared.key)

    def login(self, address: str) -> Login:
        if known := self._declared.get(address) or self._listed.get(address):
            return known
        shared = self._cluster.ssh
        user = (shared and shared.user) or "core"  # without the inventory, only a VM can have led us here
        return Login(address, shared.port if shared else 22, user, shared and shared.key)

    def forget(self, node: Node) -> None:
        self._drop(Login.of(node))
        self.known_hosts.forget(Login.of(node).name)

    async def is_known(self, address: str) -> bool:
        """Whether any of our machines has that address too. Logs in nowhere."""
        try:
            async with asyncio.timeout(_LOGIN_SECONDS):
                key = await asyncssh.get_server_host_key(address, self.login(address).port, config=None)
        except (OSError, asyncssh.Error):
            return False
        return key is not None and _line_of(key) in self.known_hosts.keys()

    async def ask(self, address: str, questions: Mapping[str, str]) -> dict[str, str]:
        found = script.answers(await self.run(address, script.asking(questions)))
        if questions.keys() - found.keys():
            raise UnreachableError(f"{address} stopped in mid-answer")
        return found

    async def run(self, address: str, *lines: str, timeout: float = 30) -> str:
        """What the script printed. After an UnreachableError it may still have run, but never only in part."""
        login = self.login(address)
        try:
            async with self._channels[login], asyncio.timeout(timeout), await self._start(login) as process:
                process.stdin.write(script.whole(*lines))
                process.stdin.write_eof()
                done = await process.wait()
        except TimeoutError:
            raise UnreachableError(f"{login.name} did not finish within {timeout:g} s") from None
        except (OSError, asyncssh.Error) as error:
            self._drop(login)
            raise UnreachableError(f"the SSH connection to {login.name} broke ({error})") from error
        if done.returncode is None or done.returncode < 0:
            self._drop(login)
            raise UnreachableError(f"the SSH connection to {login.name} broke")
        if done.returncode:
            cause = " / ".join(str(done.stderr).strip().splitlines()[-4:]) or f"exit status {done.returncode}"
            fix = f"; {login.user} needs sudo without a password" if cause.startswith("sudo:") else ""
            raise ScriptError(scrub(f"on {login.name}: {cause}{fix}"))
        return str(done.stdout)

    async def _start(self, login: Login) -> "asyncssh.SSHClientProcess[str]":
        shell = "sh -s" if login.user == "root" else "sudo -n sh -s"
        if connection := self._connections.get(login):
            try:
                return await connection.create_process(shell, errors="replace")
            except (OSError, asyncssh.Error):  # the machine has rebooted since
                if self._connections.get(login) is connection:
                    self._drop(login)
        async with self._connecting[login]:
            if login not in self._connections:
                self._connections[login] = await self._connect(login)
            return await self._connections[login].create_process(shell, errors="replace")

    def _drop(self, login: Login) -> None:
        if connection := self._connections.pop(login, None):
            connection.abort()

    async def _connect(self, login: Login) -> asyncssh.SSHClientConnection:
        """Unlike elsewhere, no knock comes first: OpenSSH shuts out those who connect and do not log in."""
        pinned = self.known_hosts.keys(login.name)
        try:
            connection = await _open(login, pinned, self._client_keys(login))
        except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
            raise StrangerError(
                f"the SSH host key of {login.name} is not the pinned one ({error.reason}). If you reinstalled that "
                f"machine, delete its line in {self.known_hosts.path}"
            ) from None
        except asyncssh.PermissionDenied:
            raise (UnreachableError if pinned else StrangerError)(
                f"{login.name} does not let {login.user} log in. Name a key as ssh.key, add one to your agent, or "
                f"authorize the cluster's own: {keys.own_public_key(self._secrets)}"
            ) from None
        except OSError as error:
            answer = Knock.REFUSED if isinstance(error, ConnectionRefusedError) else Knock.SILENT
            raise UnreachableError(f"{answer.value} at {login.address}:{login.port}") from None
        except asyncssh.Error as error:
            raise UnreachableError(f"SSH to {login.name} failed ({error})") from error
        if not pinned:
            host_key = connection.get_server_host_key()
            assert host_key
            self.known_hosts.pin(login.name, _line_of(host_key))
        return connection

    def _client_keys(self, login: Login) -> list[asyncssh.SSHKey]:
        found = []
        if login.key:
            try:
                found.append(asyncssh.read_private_key(login.key))
            except (OSError, ValueError) as error:
                fix = "for a key with a passphrase, use your agent and leave out ssh.key"
                raise InputError(f"cannot use the SSH key {login.key} ({error}); {fix}") from None
        if own := keys.own_key(self._secrets):
            form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            found.append(asyncssh.import_private_key(own.private_bytes(*form)))
        return found


def _line_of(key: asyncssh.SSHKey) -> str:
    return " ".join(key.export_public_key().decode().split()[:2])


async def _open(login: Login, pinned: list[str], own_keys: list[asyncssh.SSHKey]) -> asyncssh.SSHClientConnection:
    """A dead machine should show far sooner than a slow login, so each has its deadline."""
    loop = asyncio.get_running_loop()
    async with _agent_keys() as agent_keys, asyncio.timeout(_CONNECT_SECONDS) as deadline:

        class Client(asyncssh.SSHClient):
            def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
                if not deadline.expired():
                    deadline.reschedule(loop.time() + _LOGIN_SECONDS)

        return await asyncssh.connect(
            login.address,
            login.port,
            client_factory=Client,
            username=login.user,
            config=None,
            known_hosts=([asyncssh.import_public_key(each) for each in pinned], [], []) if pinned else None,
            # Ours come first, since a server allows only six tries.
            client_keys=[*own_keys, *agent_keys] or None,
            agent_path=None,
            preferred_auth="publickey",
            x509_trusted_certs=None,
            keepalive_interval=2,
            keepalive_count_max=4,
        )


@contextlib.asynccontextmanager
async def _agent_keys() -> AsyncIterator[Sequence[asyncssh.SSHKeyPair]]:
    async with contextlib.AsyncExitStack() as stack:
        found: Sequence[asyncssh.SSHKeyPair] = ()
        if path := os.environ.get("SSH_AUTH_SOCK"):
            with contextlib.suppress(OSError, ValueError):
                found = await (await stack.enter_async_context(asyncssh.connect_agent(path))).get_keys()
        yield found
