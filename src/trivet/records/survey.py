"""One observation of the names: at their providers, in the inventory, and what they are to follow."""

from collections import defaultdict
from dataclasses import dataclass, field

from trivet.cluster.feature import Session
from trivet.cluster.world import World
from trivet.errors import InputError, TrivetError
from trivet.jobs.records.account import CLUSTER
from trivet.jobs.records.provider import DeniedError
from trivet.records import decide
from trivet.records.decide import Finding, Task
from trivet.records.members import Member, members_in, members_of
from trivet.records.names import Entry, Key, Ledger, Name, access_to, names_in, zone_from
from trivet.records.zones import read_all


@dataclass
class Survey:
    api_is_up: bool = False
    entries: dict[Key, Entry] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    unread: list[tuple[Name, TrivetError]] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    prunings: list[Task] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def look(session: Session, ledger: Ledger, world: World, *, may_found: bool) -> Survey:
    cluster, folder = session.cluster, session.cluster.path.parent
    names = names_in(cluster)
    found = Survey(world.api_is_up, ledger.entries(world.inventory))
    departed = [entry for key, entry in found.entries.items() if key not in {name.key for name in names}]
    zones = {entry.zone: zone_from(entry.access, folder) for entry in departed} | dict(cluster.records or {})
    asked = defaultdict(list)
    for origin, full_name in (*(name.key for name in names), *(entry.key for entry in departed)):
        asked[origin].append(full_name)
    held = await read_all(session, {origin: zones[origin] for origin in asked}, asked, api_is_up=world.api_is_up)

    for name in names:
        if isinstance(zone := held[name.origin], TrivetError):
            found.unread.append((name, zone))
        else:
            entry, access = found.entries.get(name.key), access_to(name.zone, folder)
            found.findings.append(Finding(name, zone[name.name], entry, access, world.api_is_up))
    for entry in departed:
        zone, settings = held[entry.zone], zones[entry.zone]
        if not isinstance(zone, TrivetError):
            found.prunings.append(decide.pruning(entry, settings, zone[entry.name]))
        elif isinstance(zone, InputError | DeniedError) and entry.zone not in (cluster.records or {}):
            where = "on the servers' volumes" if settings.provider == CLUSTER else f"at {settings.provider}"
            found.prunings.append(decide.forgetting(entry, settings, f"stays {where}: {zone}"))
        else:
            found.notes.append(f"{entry.name} has left the file, and is removed once its zone can be read: {zone}")
    if session.observer:
        found.members = members_of(world, may_found=may_found)
    elif world.api_is_up and any(name.follows_nodes for name in names):
        found.members = await members_in(session.kube)
    return found
