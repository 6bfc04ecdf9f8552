"""From power on to power off."""

import asyncio
import logging
import os
import signal
from functools import partial

from trivet.lab.hardware import BOOT_FILE, Boot
from trivet.lab.kubernetes import runtime
from trivet.lab.kubernetes.tasks import forever
from trivet.lab.linux import calls, ignition, network, root, sshd
from trivet.lab.linux.apt import Apt
from trivet.lab.linux.cloud_init import CloudInit
from trivet.lab.linux.systemctl import Systemctl, journalctl
from trivet.lab.linux.units import Manager

logger = logging.getLogger(__name__)


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    logging.getLogger("trivet").setLevel(logging.INFO)
    boot = Boot.model_validate_json(BOOT_FILE.read_bytes())
    root.assemble(boot)
    runtime.prepare(boot)
    os._exit(asyncio.new_event_loop().run_until_complete(_run(boot)))


async def _run(boot: Boot) -> int:
    manager = Manager()
    await network.name_cards(boot.hardware)
    apt = Apt(manager, boot)
    cloud_init = CloudInit(boot)
    if boot.hardware.image.platform == "coreos":
        try:
            ignition.provision(boot.hardware)
        except ignition.EmergencyError as error:
            logger.error("%s\nEntering emergency mode.", error)
            await forever()
        profiles = network.from_keyfiles()
    else:
        cloud_init.provision()
        profiles = network.from_cloud_init(cloud_init.network_config())
    is_plain_host = boot.hardware.image.platform == "debian"
    await network.connect(_as_first_booted(boot) if is_plain_host else boot, profiles)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, manager.shut_down, 0)
    await calls.listen(
        {
            "systemctl": Systemctl(manager).run,
            "journalctl": journalctl,
            "apt-get": apt.get,
            "cloud-init": cloud_init.command,
            "k0s": partial(_k0s, boot),
        }
    )
    await sshd.listen()
    manager.start_enabled()
    cloud_init.finish()
    return await manager.exit_status


def _as_first_booted(boot: Boot) -> Boot:
    """Its owner gave it a fixed address, which it keeps when it leaves the file."""
    kept = root.DISK / "first-boot.json"
    if not kept.exists():
        kept.write_text(boot.model_dump_json())
    return Boot.model_validate_json(kept.read_bytes())


async def _k0s(boot: Boot, call: calls.Call) -> int:
    from trivet.lab.k0s import cli  # Load balancers never need it.

    return await cli.run(boot, call)
