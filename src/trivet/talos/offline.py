"""What talosctl does to configs without a node."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from trivet.programs.process import Hidden
from trivet.spec import Release, Version
from trivet.talos.bundle import Bundle
from trivet.talos.config import Config
from trivet.talos.talosctl import Talosctl, TalosError


@dataclass(frozen=True)
class Origin:
    """What `talosctl gen config` is given."""

    name: str
    endpoint: str
    bundle: Bundle
    kubernetes: Version

    async def generate(self, talosctl: Talosctl, is_voter: bool, contract: Release) -> Config:
        text = await talosctl.offline(
            *("gen", "config", "--with-secrets", Hidden(json.dumps(self.bundle.data))),
            *("--talos-version", "v{}.{}".format(*contract), "--kubernetes-version", self.kubernetes.bare),
            *("--output-types", "controlplane" if is_voter else "worker", "--output", "-"),
            *("--with-docs=false", "--with-examples=false", "--", self.name, self.endpoint),
        )
        config = Config.parse(text)
        # talosctl leaves out the key with which a cluster from before Talos 1.3 encrypted its Secrets.
        if is_voter and (old_key := self.bundle.data["secrets"].get("aescbcencryptionsecret")):
            config.put(("cluster", "aescbcEncryptionSecret"), old_key)
        return config


async def patched(talosctl: Talosctl, config: Config, patches: Sequence[str]) -> Config:
    arguments = [word for each in patches for word in ("--patch", Hidden(each, prefix="@"))]
    return Config.parse(await talosctl.offline("machineconfig", "patch", Hidden(config.text), *arguments))


async def canonical(talosctl: Talosctl, config: Config) -> Config:
    """As talosctl writes it: a config edited by hand may have 1 for "1", or spell out a default."""
    try:
        return await patched(talosctl, config, ["machine: {}"])
    except TalosError:  # the node is newer than talosctl
        return config
