"""What a configured node says of itself."""

import asyncio

from trivet.errors import UnreachableError
from trivet.spec import Version
from trivet.talos.batch import Batcher
from trivet.talos.config import Config
from trivet.talos.drift import Live
from trivet.talos.talosctl import Talosctl


async def live(batcher: Batcher, address: str) -> Live:
    stored, versions, extensions = await asyncio.gather(
        batcher.ask(address, "get", "machineconfig", "v1alpha1", "--output", "json"),
        batcher.ask(address, "version", "--json"),
        batcher.ask(address, "get", "extensions", "--output", "json", may_be_empty=True),
    )
    if not stored or not versions:
        raise UnreachableError(f"{address} has not loaded its config yet")
    layers = {each["spec"]["metadata"]["name"]: each["spec"]["metadata"].get("version") for each in extensions}
    config, version = Config.parse(stored[0]["spec"]), Version.parse(versions[0]["version"]["tag"])
    return Live(config, version, layers.get("schematic"), config.text == stored[0]["spec"])


async def name(talosctl: Talosctl, address: str, config: Config) -> str:
    return node_name(config.hostname or (await talosctl.resources(address, "hostname"))["hostname"]["hostname"])


def node_name(hostname: str) -> str:
    """As Talos makes the Node's name of it."""
    return hostname.partition(".")[0].lower().replace("_", "-")
