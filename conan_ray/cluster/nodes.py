"""Checks on each node before any trial starts. Light, since every node imports this."""

import socket
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from conan_ray.errors import UserError
from conan_ray.storage.places import Place, StorageError

if TYPE_CHECKING:
    from conan_ray.model.pretrained import Pretrained


def on_node(node_id: str | None = None) -> dict[str, Any]:
    """Options for a task or actor on one node, by default this one, that takes no CPU from the trials."""
    node_id = node_id or ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


def require_shared(storage: Place) -> None:
    if not (nodes := _other_working_nodes()) and storage.local:
        return
    probe = storage / f".probe-{uuid.uuid4().hex}"
    probe.write_bytes(b"")
    try:
        _on_each(nodes, require_visible, probe)
    finally:
        probe.remove()


def require_visible(file: Place) -> None:
    try:
        cause = None if file.exists() else "it has a folder of its own there, or none"
    except StorageError as error:
        cause = str(error)
    if cause:
        raise StorageError(
            f"the node {socket.gethostname()} does not share {file.parent} with the driver ({cause}). "
            "--storage must be a folder that every node mounts at that path, or a URI such as s3://bucket/results"
        )


def fetch_on_every_node(models: Iterable[Pretrained]) -> None:
    """Once per node, and not by all of its workers at once."""
    nodes = _other_working_nodes()
    for model in models:
        model.fetch_weights()
        has_it = _on_each(nodes, _holds_files, model.folder, [file.name for file in model.folder.iterdir()])
        _on_each([node for node in nodes if not has_it.get(node)], type(model).fetch_weights, model)


def _holds_files(folder: Path, names: list[str]) -> bool:
    return all((folder / name).exists() for name in names)


def _other_working_nodes() -> list[str]:
    here = ray.get_runtime_context().get_node_id()
    working = (node for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & node["Resources"].keys())
    return [node["NodeID"] for node in working if node["NodeID"] != here]


def _on_each(nodes: list[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    tasks = {node: ray.remote(function).options(**on_node(node)).remote(*arguments) for node in nodes}
    results = {}
    for node, task in tasks.items():
        # A node that has gone meanwhile needs no check.
        with suppress(ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
            results[node] = get(task)
    return results


def get(reference: Any) -> Any:
    """`ray.get`, which raises a worker's message for the user without Ray's traceback around it."""
    try:
        return ray.get(reference)
    except (ray.exceptions.RayTaskError, ray.exceptions.ActorDiedError) as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause := getattr(cause, "cause", cause), UserError):  # an actor's constructor's lies deeper
            raise cause from None
        raise
