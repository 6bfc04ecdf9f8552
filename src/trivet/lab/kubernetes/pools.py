"""Hands load-balancer addresses to Services."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from trivet.lab.kubernetes.api import Object
from trivet.lab.kubernetes.mirror import SERVICES, Mirror, annotations_of, labels_of, selects


@dataclass(frozen=True)
class Block:
    first: str
    last: str
    selector: Object = field(default_factory=dict)

    @classmethod
    def of(cls, cidr: str, selector: Object | None = None, *, ends: bool = True) -> "Block":
        network = ip_network(cidr, strict=False)
        margin = 0 if ends or network.num_addresses <= 2 else 1
        return cls(str(network[margin]), str(network[-1 - margin]), selector or {})

    def __contains__(self, address: str) -> bool:
        same_family = (":" in address) == (":" in self.first)
        return same_family and int(ip_address(self.first)) <= int(ip_address(address)) <= int(ip_address(self.last))

    def __iter__(self) -> Iterator[str]:
        first = ip_address(self.first)
        return (str(first + step) for step in range(int(ip_address(self.last)) - int(first) + 1))


def service_labels(service: Object) -> dict[str, str]:
    """With the two that Cilium's selectors can match besides."""
    return labels_of(service) | {
        f"io.kubernetes.service.{key}": service["metadata"][key] for key in ("name", "namespace")
    }


def granted(service: Object) -> list[str]:
    return [each["ip"] for each in service["status"].get("loadBalancer", {}).get("ingress", []) if "ip" in each]


def _requested(service: Object, annotations: Sequence[str]) -> list[str]:
    notes = annotations_of(service)
    asked = ",".join([service["spec"].get("loadBalancerIP", ""), *(notes.get(key, "") for key in annotations)])
    try:
        return list(dict.fromkeys(str(ip_address(each.strip())) for each in asked.split(",") if each.strip()))
    except ValueError:
        return []


def allot(services: dict[str, Object], blocks: Sequence[Block], annotations: Sequence[str]) -> dict[str, list[str]]:
    """A Service keeps what it has, even if another asks for it. The oldest comes first."""
    balanced = [key for key, each in services.items() if each["spec"].get("type") == "LoadBalancer"]
    balanced.sort(key=lambda key: (services[key]["metadata"]["creationTimestamp"], key))
    given: dict[str, list[str]] = {key: [] for key in balanced}
    taken: set[str] = set()
    for only_kept in (True, False):
        for key in balanced:
            service = services[key]
            usable = [block for block in blocks if selects(block.selector, service_labels(service))]
            requested = _requested(service, annotations)
            offers: list[Iterable[str]] = [[address] for address in requested] or [
                (each for block in usable if (":" in block.first) == (family == "IPv6") for each in block)
                for family in service["spec"]["ipFamilies"]
                if not any((":" in each) == (family == "IPv6") for each in given[key])
            ]
            if only_kept:
                offers = [[each] for each in granted(service) if not requested or each in requested]
            for offer in offers:
                free = (each for each in offer if each not in taken and any(each in block for block in usable))
                if address := next(free, None):
                    given[key].append(address)
                    taken.add(address)
    return given


async def grant(mirror: Mirror, blocks: Sequence[Block], annotations: Sequence[str]) -> None:
    services = mirror[SERVICES]
    for key, addresses in allot(services, blocks, annotations).items():
        if addresses != granted(services[key]):
            status = {"loadBalancer": {"ingress": [{"ip": each} for each in addresses]}}
            await mirror.api.update("services", services[key] | {"status": status}, "status")
