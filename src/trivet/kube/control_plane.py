"""Kubernetes's own components, as its API shows them."""

from trivet.engine.activity import Activity, NotYetError
from trivet.kube.client import Kube


async def await_pod(kube: Kube, name: str, version: str, activity: Activity) -> None:
    """For a static pod, where the kubelet mirrors it."""

    async def running() -> None:
        pod = await kube.get(f"/api/v1/namespaces/kube-system/pods/{name}")
        if pod is None:
            return
        image = pod["spec"]["containers"][0]["image"]
        if f":{version}" not in image:
            raise NotYetError(f"it still runs {image}")
        if not all(each["ready"] for each in pod["status"].get("containerStatuses") or [{"ready": False}]):
            raise NotYetError("it is not ready")

    await activity.wait_for(f"{name} to run {version}", running)


async def roll_daemons(kube: Kube, name: str, image: str, activity: Activity) -> None:
    path = f"/apis/apps/v1/namespaces/kube-system/daemonsets/{name}"
    patch = {"spec": {"template": {"spec": {"containers": [{"name": name, "image": image}]}}}}

    async def rolled() -> None:
        daemons = await kube.request("PATCH", path, patch, content_type="application/strategic-merge-patch+json")
        status = daemons["status"]
        updated, wanted = status.get("updatedNumberScheduled", 0), status["desiredNumberScheduled"]
        if status.get("observedGeneration", 0) < daemons["metadata"]["generation"] or updated < wanted:
            raise NotYetError(f"{updated} of {wanted} pods are updated")

    await activity.wait_for(f"the DaemonSet {name}", rolled)
