import functools
import os
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft4Validator

KINDS = ["RayCluster", "RayJob"]


@pytest.fixture
def manifests(infra):
    documents = (each for file in (infra / "kuberay").glob("*.yaml") for each in yaml.safe_load_all(file.read_text()))
    return {document["kind"]: document for document in documents}


@pytest.fixture
def pods(manifests):
    job = manifests["RayJob"]["spec"]
    clusters = (manifests["RayCluster"]["spec"], job["rayClusterSpec"])
    groups = [group for cluster in clusters for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    return [job["submitterPodTemplate"], *(group["template"] for group in groups)]


@functools.cache
def validator(kind):
    if not (folder := os.environ.get("CONAN_SCHEMA_DIR")):
        pytest.skip("CONAN_SCHEMA_DIR does not name a folder with KubeRay's CRDs")
    text = Path(folder, f"ray.io_{kind.lower()}s.yaml").read_text()
    versions = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    (schema,) = [each["schema"]["openAPIV3Schema"] for each in versions if each["name"] == "v1"]
    return Draft4Validator(closed(schema))


def closed(schema):
    """A CRD leaves it to the API server to refuse unknown fields."""
    if "items" in schema:
        closed(schema["items"])
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
        for field in schema["properties"].values():
            closed(field)
    return schema


@pytest.mark.parametrize("kind", KINDS)
def test_manifests_fit_the_crds(manifests, kind):
    assert manifests[kind]["apiVersion"] == "ray.io/v1"
    assert [f"{error.json_path}: {error.message}" for error in validator(kind).iter_errors(manifests[kind])] == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_misspelt_field_does_not_fit(manifests, kind):
    spec = manifests[kind]["spec"]
    spec.get("rayClusterSpec", spec)["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["imge"] = "x"
    (error,) = validator(kind).iter_errors(manifests[kind])
    assert "imge" in error.message


def test_the_cluster_is_private_and_holds_no_gpu_while_idle(manifests):
    cluster = manifests["RayCluster"]["spec"]
    assert manifests["RayJob"]["spec"]["rayClusterSpec"] == cluster
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert cluster["headGroupSpec"]["rayStartParams"]["num-cpus"] == "0"
    assert cluster["enableInTreeAutoscaling"]
    assert [(group["replicas"], group["minReplicas"]) for group in cluster["workerGroupSpecs"]] == [(0, 0)]


def test_every_pod_is_restricted_and_under_the_network_policy(manifests, pods):
    policy = manifests["NetworkPolicy"]["spec"]
    contexts = [manifests["RayCluster"]["spec"]["autoscalerOptions"]["securityContext"]]
    for pod in pods:
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert pod["spec"]["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        contexts += [container["securityContext"] for container in pod["spec"]["containers"]]
        for selector in (policy["podSelector"], policy["ingress"][0]["from"][0]["podSelector"]):
            assert pod["metadata"]["labels"].items() >= selector["matchLabels"].items()
    assert all(each == {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}} for each in contexts)
    namespaces = {manifests[kind]["metadata"]["namespace"] for kind in (*KINDS, "NetworkPolicy")}
    assert namespaces == {manifests["Namespace"]["metadata"]["name"]}


def test_the_job_resumes_and_can_get_the_gpus_that_it_asks_for(infra, manifests):
    job = manifests["RayJob"]["spec"]
    _, script, space, *options = shlex.split(job["entrypoint"])
    (workers,) = job["rayClusterSpec"]["workerGroupSpecs"]
    gpus = (
        workers["maxReplicas"] * workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    )
    assert (infra.parent / script).is_file()
    assert (infra.parent / space).is_file()
    assert {"--name", "resources.device=cuda", f"resources.concurrent_trials={gpus}"} <= set(options)
    assert job["backoffLimit"] > 0


def test_versions_follow_the_project(infra, manifests, pods):
    ray = manifests["RayCluster"]["spec"]["rayVersion"]
    assert f"ray=={ray}" in (infra / "constraints.txt").read_text().split()
    compose = yaml.safe_load((infra / "compose.yaml").read_text())
    images = {container["image"] for pod in pods for container in pod["spec"]["containers"]}
    assert images == {compose["services"]["head"]["image"]} == {f"conan-ray:{version('conan-ray')}"}
