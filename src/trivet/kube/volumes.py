"""Which volumes are tied to one node or one host."""

from trivet.kube.client import Kube, Object


async def pinned_volumes(kube: Kube) -> dict[str, list[tuple[str, str]]]:
    """For each volume in use that only one place can reach: the node labels, with values, that tie it there."""
    volumes = await kube.items("/api/v1/persistentvolumes")
    ties = {each["metadata"]["name"]: _ties(each) for each in volumes if each["status"].get("phase") == "Bound"}
    return {name: found for name, found in ties.items() if found}


def _ties(volume: Object) -> list[tuple[str, str]]:
    terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
    if len(terms) != 1:
        return []
    expressions = terms[0].get("matchExpressions") or []
    return [(e["key"], e["values"][0]) for e in expressions if e["operator"] == "In" and len(e["values"]) == 1]
