"""The conditions that must hold before a round's next RayJob or label check is created."""

import posixpath

from alround_operator.controllers.round.decision import Decision
from alround_operator.controllers.round.observe import ObservedState
from alround_operator.controllers.round.resource import Round


def check_configuration(round: Round, observed: ObservedState) -> Decision | None:
    """Return a Blocked decision if the round cannot run on this cluster as configured."""
    compute = round.compute
    if observed.jobs is None:
        message = "the RayJob CRD is not installed in this cluster. Install KubeRay."
        return Decision("Blocked", "KubeRayMissing", message)
    if compute.ray_cluster:
        if observed.ray_cluster:
            return None
        message = (
            f"RayCluster '{compute.ray_cluster}' does not exist in this namespace. "
            "Create it, or correct spec.compute.rayCluster."
        )
        return Decision("Blocked", "RayClusterMissing", message)
    if not compute.image:
        message = "no image is set. Set spec.compute.image, or the chart's defaults.image."
        return Decision("Blocked", "ImageNotSet", message)
    writable_prefixes = tuple(
        f"{posixpath.normpath(volume.mount_path)}/"
        for volume in compute.volumes
        if not volume.read_only
    )
    for field, uri in ("project", round.spec.project), ("cache", round.spec.cache):
        if not uri or not uri.startswith("/"):
            continue
        if not f"{posixpath.normpath(uri)}/".startswith(writable_prefixes):
            message = (
                f"spec.{field} ({uri}) is not on a writable volume, and would be deleted with the "
                "pod. Use a bucket, or a path on one of spec.compute.volumes."
            )
            return Decision("Blocked", "PathNotOnVolume", message)
    return None


def check_predecessor(round: Round, observed: ObservedState) -> Decision | None:
    """Return a Waiting or Blocked decision unless the round in `spec.after` has succeeded."""
    name = round.spec.after
    if name is None:
        return None
    if observed.predecessor is None:
        message = (
            f"ALRound '{name}' does not exist in this namespace. Apply it, or correct spec.after."
        )
        return Decision("Waiting", "PredecessorMissing", message)
    predecessor_project = observed.predecessor["spec"]["project"]
    if predecessor_project.rstrip("/") != round.spec.project.rstrip("/"):
        message = (
            f"spec.project is {round.spec.project}, but round '{name}' in spec.after has "
            f"{predecessor_project}. Both rounds must use the same project."
        )
        return Decision("Blocked", "PredecessorElsewhere", message)
    predecessor_state = observed.predecessor["status"].get("state")
    if predecessor_state == "Succeeded":
        return None
    if observed.cycle:
        message = f"spec.after forms a cycle: {' -> '.join(observed.cycle)}"
        return Decision("Blocked", "Cycle", message)
    if predecessor_state in ("Failed", "Blocked"):
        message = (
            f"round '{name}' in spec.after is {predecessor_state}. "
            "Fix it; this round starts when it succeeds."
        )
        return Decision("Blocked", "PredecessorFailed", message)
    return Decision("Waiting", "WaitingForPredecessor", f"waiting for round '{name}' to succeed")
