"""The DaskJob against the operator's schema, and its containers' commands as local processes."""

import copy
import json
import re
from importlib.metadata import distribution

import jsonschema
import numpy as np
import pytest
import yaml

from tests.deploy.hosts import DEPLOY, tls_ports, tool

TEXT = (DEPLOY / "kubernetes/job.yaml").read_text()
OBJECTS = {each["kind"]: each for each in yaml.safe_load_all(TEXT)}
JOB = OBJECTS["DaskJob"]
CLUSTER = JOB["spec"]["cluster"]["spec"]
CRDS = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"


def strict(schema):
    """The schema with unknown keys refused, as kubectl refuses them."""
    if not isinstance(schema, dict):
        return schema
    closed = {name: strict(value) for name, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        closed.setdefault("additionalProperties", False)
    return closed


@pytest.fixture(scope="module")
def validator():
    text = distribution("dask-kubernetes").locate_file(f"{CRDS}/daskjob.yaml").read_text()
    crd = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = crd["versions"]
    assert JOB["apiVersion"] == f"{crd['group']}/{version['name']}"
    return jsonschema.Draft4Validator(
        strict(version["schema"]["openAPIV3Schema"])["properties"]["spec"]
    )


def test_the_job_fits_the_schema(validator):
    validator.validate(JOB["spec"])


def test_an_unknown_key_would_be_noticed(validator):
    misspelt = copy.deepcopy(JOB["spec"])
    misspelt["cluster"]["spec"]["worker"]["spec"]["containers"][0]["arguments"] = []

    with pytest.raises(jsonschema.ValidationError, match="'arguments' was unexpected"):
        validator.validate(misspelt)


def test_only_its_own_pods_can_reach_the_cluster():
    own = {"dask.org/cluster-name": JOB["metadata"]["name"]}
    policy = OBJECTS["NetworkPolicy"]["spec"]

    assert policy["podSelector"] == {"matchLabels": own}
    assert policy["ingress"] == [{"from": [{"podSelector": {"matchLabels": own}}]}]
    assert CLUSTER["scheduler"]["service"]["type"] == "ClusterIP"
    assert CLUSTER["scheduler"]["service"]["selector"].items() >= own.items()


def test_the_commands_as_written(host, image, store, accuracies, tmp_path):
    host.prefer(image)
    name = JOB["metadata"]["name"]
    host.serve_as(f"{name}-scheduler")
    tool("openssl")
    (make_key,) = re.findall(r"^# +(openssl .*)", TEXT, re.MULTILINE)
    host.start("sh", "-c", f"cd /mnt && {make_key}").finish()
    s3 = host.s3_server().settings
    host.python(
        "import fsspec; s3 = fsspec.filesystem('s3'); s3.mkdir('my-bucket');"
        f"s3.put({str(store)!r}, 'my-bucket/images.zarr', recursive=True)",
        env=s3,
    )
    sources = {OBJECTS["ConfigMap"]["metadata"]["name"]: OBJECTS["ConfigMap"]["data"]}
    sources["bigsubspace-s3"] = s3

    def start(pod, **from_operator):
        (container,) = pod["spec"]["containers"]
        assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/mnt"]
        env = {each["name"]: each["value"] for each in container.get("env", [])} | from_operator
        for (source,) in map(dict.values, container["envFrom"]):
            env = sources[source["name"]] | env
        words = [re.sub(r"\$\((\w+)\)", lambda x: env[x[1]], word) for word in container["args"]]
        return host.start(*words, env=env)

    plain = {"DASK_SCHEDULER_ADDRESS": f"tcp://{name}-scheduler.default.svc.cluster.local:8786"}
    job = start(JOB["spec"]["job"], **plain)
    cluster = [start(CLUSTER["worker"], DASK_WORKER_NAME="w", **plain), start(CLUSTER["scheduler"])]

    best = max(each["accuracy"] for each in json.loads(job.finish().out)["best"])
    assert best == np.nanmax(accuracies)
    assert {8786} < host.exposed() <= tls_ports("".join(process.err for process in cluster))
