"""Each node's final machine config: talosctl's, then ours, then the user's patches."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from trivet.errors import InputError
from trivet.programs.locate import Program, talosctl_for
from trivet.programs.process import Argument, Hidden
from trivet.secrets.lookup import Secrets
from trivet.secrets.scrub import REDACTED
from trivet.spec import Cluster, Node, Patch, Release
from trivet.spec.yamlio import dump
from trivet.talos.bundle import Bundle
from trivet.talos.config import Config
from trivet.talos.settings import node_config
from trivet.talos.talosctl import Talosctl, TalosError

_NEWEST_CONTRACT = (1, 13)
_GENERATED_SECRETS = frozenset({"crt", "key", "token", "id", "secret"})


def program_for(cluster: Cluster) -> Program:
    assert cluster.talos
    contract = max([cluster.talos.contract, *(node.talos.contract for node in cluster.nodes if node.talos)])
    if contract > _NEWEST_CONTRACT:
        raise InputError("trivet writes config contracts up to v1.13, which newer Talos reads: set talos.contract")
    return talosctl_for(cluster.talos.version.release, contract)


class Renderer:
    """Remembers what it made. With redacted secrets its output is the same on every run."""

    def __init__(self, cluster: Cluster, secrets: Secrets, talosctl: Talosctl) -> None:
        self._cluster = cluster
        self._secrets = secrets
        self._talosctl = talosctl
        self._made: dict[Hashable, asyncio.Future[Config]] = {}

    async def config(self, node: Node, mac: str | None = None) -> Config:
        """`mac` is that of the VM that exists, where there is one."""
        return await self._once((node.name, mac), lambda: self._render(node, mac))

    async def validated(self) -> dict[str, Config]:
        """Every managed node's config. Of nodes that differ only in name and address, talosctl checks the first."""
        nodes = [node for node in self._cluster.nodes if node.manage]
        configs = dict(zip((n.name for n in nodes), await _all([self.config(n) for n in nodes]), strict=True))
        kinds = {_kind_of(node): node for node in reversed(nodes)}
        await _all([self._validate(node, configs[node.name]) for node in reversed(kinds.values())])
        return configs

    async def _once(self, key: Hashable, make: Callable[[], Awaitable[Config]]) -> Config:
        if key not in self._made:
            self._made[key] = asyncio.ensure_future(make())
        return await asyncio.shield(self._made[key])

    async def _render(self, node: Node, mac: str | None) -> Config:
        assert node.talos
        base = node.is_voter, node.talos.contract
        config = node_config(await self._once(base, lambda: self._generate(*base)), self._cluster, node, mac)
        patches = [patch for patch in node.talos.patches if patch.documents]
        try:
            return await self._patched(config, patches)
        except TalosError as error:
            raise InputError(f"{await self._first_bad(config, patches)}: for {node.name}, {_cause(error)}") from None

    async def _generate(self, is_voter: bool, contract: Release) -> Config:
        cluster, store = self._cluster, self._secrets.store
        assert cluster.kubernetes
        bundle: list[Argument] = ["--with-secrets", Hidden(json.dumps(Bundle.stored_in(store).data))] if store else []
        text = await self._talosctl.offline(
            *("gen", "config", cluster.name, cluster.endpoint, *bundle),
            *("--talos-version", "v{}.{}".format(*contract), "--kubernetes-version", cluster.kubernetes.version.bare),
            *("--output-types", "controlplane" if is_voter else "worker", "--output", "-"),
            *("--with-docs=false", "--with-examples=false"),
        )
        config = Config.parse(text)
        return config if store else Config([_redacted(each) for each in config.documents])

    async def _patched(self, config: Config, patches: list[Patch]) -> Config:
        if not patches:
            return config
        arguments: list[Argument] = []
        for patch in patches:
            arguments += ["--patch", Hidden(dump(*self._secrets.fill(patch.documents)), prefix="@")]
        return Config.parse(await self._talosctl.offline("machineconfig", "patch", Hidden(config.text), *arguments))

    async def _first_bad(self, config: Config, patches: list[Patch]) -> str:
        for count, patch in enumerate(patches[:-1], 1):
            try:
                await self._patched(config, patches[:count])
            except TalosError:
                return patch.origin
        return patches[-1].origin

    async def _validate(self, node: Node, config: Config) -> None:
        assert node.talos
        mode = "metal" if node.talos.platform == "metal" else "cloud"
        try:
            await self._talosctl.offline("validate", "--mode", mode, "--config", Hidden(config.text))
        except TalosError as error:
            origins = ", ".join(patch.origin for patch in node.talos.patches)
            hint = f" (its patches: {origins})" if origins else ""
            raise InputError(f"Talos refuses the config of {node.name}{hint}: {_cause(error)}") from None


async def _all(work: list[Awaitable[Any]]) -> list[Any]:
    """Like gather, but the error raised is that of the first in the list, on every run."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def _kind_of(node: Node) -> str:
    return repr((node.role, node.addressing, node.talos, node.labels, node.annotations, node.taints, node.install_disk))


def _cause(error: TalosError) -> str:
    return re.sub(r"\d+ errors? occurred: \* |/dev/fd/\d+:? ?", "", str(error))


def _redacted(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    return {
        key: REDACTED if value and (key in _GENERATED_SECRETS or key.endswith("Secret")) else _redacted(value)
        for key, value in tree.items()
    }
