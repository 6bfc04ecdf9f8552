"""The shared address: whoever holds a key in etcd has it, so there is none before bootstrap or without quorum."""

import asyncio
import logging
import socket
import struct
from contextlib import suppress
from pathlib import Path

from trivet.lab.kubernetes import host
from trivet.lab.kubernetes.etcd import EtcdClient, EtcdError, encode
from trivet.lab.talos.etcd_service import EtcdService
from trivet.lab.talos.network import Network, add_address

logger = logging.getLogger(__name__)

# Real Talos holds it for 60 s, and so takes that long to move the address after a crash.
LEASE_SECONDS = 4


async def campaign(etcd: EtcdService, network: Network, link: str, address: str) -> None:
    await etcd.changed.until(lambda: etcd.healthy)
    key = encode(f"talos:v1:vip:election:{address}")
    while True:
        with suppress(EtcdError):
            if "kvs" not in await etcd.client.call("kv/range", {"key": key}, timeout=2, led=True):
                await _try_to_hold(etcd.client, key, network, link, address)
        await asyncio.sleep(0.4)


async def _try_to_hold(client: EtcdClient, key: str, network: Network, link: str, address: str) -> None:
    lease = {"ID": (await client.call("lease/grant", {"TTL": LEASE_SECONDS}, timeout=2))["ID"]}
    claim = {
        "compare": [{"key": key, "target": "CREATE", "create_revision": 0}],
        "success": [{"request_put": {"key": key, "value": encode(network.plan.hostname), "lease": lease["ID"]}}],
    }
    if not (await client.call("kv/txn", claim, timeout=2)).get("succeeded"):
        return
    prefix = f"{address}/{128 if ':' in address else 32}"
    try:
        await host.ip([add_address(link, prefix)])
        logger.info("enabled shared IP %s", address)
        await network.tell_guest_agent()
        with suppress(TimeoutError):
            await _renew(client, lease, link, address)
    finally:
        await host.ip([f"address delete {prefix} dev {link}"])
        logger.info("removed shared IP %s", address)
        with suppress(EtcdError):
            await client.call("lease/revoke", lease, timeout=2, led=True)
        await network.tell_guest_agent()


async def _renew(client: EtcdClient, lease: dict[str, str], link: str, address: str) -> None:
    """Returns when the lease is gone, and times out when it may be."""
    clock = asyncio.get_running_loop().time
    _announce(link, address)
    async with asyncio.timeout(LEASE_SECONDS) as deadline:
        while True:
            asked = clock()
            with suppress(EtcdError):
                if "TTL" not in (await client.call("lease/keepalive", lease, timeout=1.5))["result"]:
                    return
                deadline.reschedule(asked + LEASE_SECONDS)
                _announce(link, address)
            await asyncio.sleep(0.7)


def _announce(link: str, address: str) -> None:
    """Tells the neighbours, whose caches still name the last holder."""
    mac = bytes.fromhex(Path("/sys/class/net", link, "address").read_text().strip().replace(":", ""))
    if ":" in address:
        advertisement, override, link_address = 136, 0x20000000, b"\x02\x01"
        packet = struct.pack("!BBHI", advertisement, 0, 0, override) + socket.inet_pton(socket.AF_INET6, address)
        with suppress(OSError), socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as sender:
            sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
            sender.sendto(packet + link_address + mac, ("ff02::1", 0, 0, socket.if_nametoindex(link)))
    else:
        arp, everyone, ip = 0x0806, b"\xff" * 6, socket.inet_aton(address)
        request = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1) + mac + ip + everyone + ip
        with suppress(OSError), socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as sender:
            sender.sendto(request, (link, arp, 0, 0, everyone))
