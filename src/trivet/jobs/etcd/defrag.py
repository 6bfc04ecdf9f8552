"""Defragments one member at a time, and only while all the others can carry on without it."""

from dataclasses import dataclass, field

from trivet.engine.activity import Activity, NotYetError, Progress, Stop, StoppedError
from trivet.engine.plan import Step
from trivet.errors import RefusedError, TrivetError
from trivet.jobs.etcd.members import CORRUPT, NOSPACE, Etcd, Member, Status, Survey, survey

WORTHWHILE_SHARE = 0.2
WORTHWHILE_BYTES = 1 << 20

_ELECTION_SECONDS = 10
_RECOVERY_SECONDS = 180


@dataclass
class Outcome:
    before: Survey
    after: Survey
    defragmented: list[str] = field(default_factory=list)


def pays(status: Status) -> bool:
    return status.size - status.in_use >= max(WORTHWHILE_BYTES, status.size * WORTHWHILE_SHARE)


async def defragment(etcd: Etcd, progress: Progress, stop: Stop) -> Outcome:
    activity = Activity(Step("defrag", "etcd", ""), stop=stop)
    try:
        seen = await _healthy(etcd, activity, _ELECTION_SECONDS)
    except (RefusedError, StoppedError):
        raise
    except TrivetError as error:
        raise RefusedError(f"nothing was defragmented, since that stops a member for a while: {error}") from error
    outcome, is_full = Outcome(seen, seen), NOSPACE in seen.alarms
    if is_full:
        await _compact(etcd, seen, progress)
        seen = await _healthy(etcd, activity, _RECOVERY_SECONDS)
    while member := _next(seen, outcome.defragmented, is_full):
        stop.check()
        stall = "; with fewer than three voters, etcd stalls meanwhile" if len(seen.voters) < 3 else ""
        progress.say(f"Defragmenting {member.name}{stall}")
        try:
            await etcd.defragment(member.places[0])
            outcome.defragmented.append(member.name)
            seen = await _healthy(etcd, activity, _RECOVERY_SECONDS)
        except TrivetError as error:
            raise type(error)(f"stopped at {member.name}, and left the rest alone: {error}") from error
    outcome.after = await _clear(etcd, seen) if is_full else seen
    return outcome


def _next(seen: Survey, done: list[str], is_full: bool) -> Member | None:
    """Chosen afresh each time, since the lead may have moved."""
    due = [each for each in seen.voters if each.name not in done and each.status and (is_full or pays(each.status))]
    return min(due, key=lambda each: each.id == seen.leader, default=None)


async def _healthy(etcd: Etcd, activity: Activity, seconds: float) -> Survey:
    """Every voter must also have applied what was committed when the wait began."""
    goal = None

    async def probe() -> Survey:
        nonlocal goal
        seen = await survey(etcd)
        if CORRUPT in seen.alarms:
            raise RefusedError("etcd has raised CORRUPT, which is never cleared here; replace that member, or restore")
        if seen.problems:
            raise NotYetError("; ".join(seen.problems))
        goal = goal or max(each.committed for each in seen.statuses)
        if behind := [each.name for each in seen.voters if each.status and each.status.applied < goal]:
            raise NotYetError(f"{', '.join(behind)} is catching up")
        return seen

    try:
        return await probe()  # outside the deadline, which is shorter than a silent member takes to be given up
    except NotYetError as first:
        try:
            return await activity.wait_for("every voter to be healthy", probe, timeout=seconds)
        except (RefusedError, StoppedError):
            raise
        except TrivetError as error:
            raise TrivetError(f"not every voter is healthy after {seconds:g} s ({first})") from error


async def _compact(etcd: Etcd, seen: Survey, progress: Progress) -> None:
    """Kubernetes's own compaction begins with a write, so it has stopped. Each member is awaited in turn."""
    progress.say("etcd is out of space: dropping its history first")
    try:
        for member in seen.voters:
            await etcd.compact(member.places[0])
    except TrivetError as error:
        progress.say(f"warning: history stays, so less is freed: {error}")


async def _clear(etcd: Etcd, seen: Survey) -> Survey:
    if not any(each.quota and each.size >= each.quota for each in seen.statuses):
        await etcd.disarm(max(seen.voters, key=lambda each: each.status.size if each.status else 0).places[0])
        seen = await survey(etcd)
        if not any(kind == NOSPACE for each in seen.statuses if each.id == seen.leader for kind, _ in each.alarms):
            return seen
    raise TrivetError(
        f"NOSPACE stays: etcd still holds {max(each.size for each in seen.statuses)} bytes, which is over its quota. "
        "Delete keys, or raise quota-backend-bytes, and run this again."
    )
