"""The AWS Batch template under cfn-lint, and its command against an S3 server."""

import re
import signal
from fnmatch import fnmatchcase
from urllib.parse import unquote

import fsspec
import numpy as np
import pytest
from cfnlint.decode import cfn_yaml

import bigsubspace as bs
from tests.deploy.hosts import DEPLOY
from tests.failure.processes import wait_until

TEMPLATE = DEPLOY / "aws-batch/job.yaml"


def resources(**given):
    """The properties of each resource, with the template's parameters filled in."""
    template = cfn_yaml.load(str(TEMPLATE))
    values = {name: each.get("Default") for name, each in template["Parameters"].items()}
    values |= {"AWS::Partition": "aws"} | given

    def fill(node):
        if isinstance(node, list):
            return list(map(fill, node))
        if not isinstance(node, dict):
            return node
        if "Fn::Sub" in node:
            return re.sub(r"\$\{(.*?)\}", lambda x: str(values[x[1]]), node["Fn::Sub"])
        return {name: fill(value) for name, value in node.items()}

    return {name: fill(each["Properties"]) for name, each in template["Resources"].items()}


def allowed(role, action, resource):
    (policy,) = role["Policies"]
    return any(
        action in statement["Action"] and fnmatchcase(f"arn:aws:s3:::{resource}", pattern)
        for statement in policy["PolicyDocument"]["Statement"]
        for pattern in statement["Resource"]
    )


def permissions_used(log):
    """The action and resource of each request in the server's log."""
    for method, path in re.findall(r"([A-Z]+) /([^ ?]+)\S* HTTP/", log):
        bucket, _, key = unquote(path).partition("/")
        if key:
            verb = {"GET": "Get", "HEAD": "Get", "DELETE": "Delete"}.get(method, "Put")
            yield f"s3:{verb}Object", f"{bucket}/{key}"
        elif method != "POST":  # A deletion in bulk, whose keys are not in the log.
            yield "s3:CreateBucket" if method == "PUT" else "s3:ListBucket", bucket


def test_the_template_passes_cfn_lint(processes):
    assert processes.start("cfn-lint", "--include-checks=I", "-t", TEMPLATE).finish().out == ""


@pytest.mark.parametrize(
    ("action", "resource"),
    [
        ("s3:PutObject", "b/images.zarr/zarr.json"),
        ("s3:DeleteObject", "b/images.zarr/zarr.json"),
        ("s3:GetObject", "b/images.zarr.old/zarr.json"),
        ("s3:PutObject", "b/results-of-others/x"),
        ("s3:ListBucket", "other"),
    ],
)
def test_the_role_allows_no_more_than_the_job_needs(action, resource):
    assert not allowed(resources(Bucket="b")["JobRole"], action, resource)


def test_the_command_resumes_within_its_role(
    bucket, s3_server, processes, image, store, accuracies
):
    processes.prefer(image)
    files, name = fsspec.filesystem("s3", use_listings_cache=False), bucket.removeprefix("s3://")
    files.put(str(store), f"{bucket}/images.zarr", recursive=True)
    stack = resources(Bucket=name, Workers=1)
    job = stack["Job"]
    given = {f"Ref::{key}": value for key, value in job["Parameters"].items()}
    command = [given.get(word, word) for word in job["ContainerProperties"]["Command"]]
    earlier = len(s3_server.err)

    first = processes.start(*command)
    wait_until(lambda: re.search(r"PUT \S*/scatter-\w+\.total", s3_server.err[earlier:]), first)
    first.terminate()
    first.finish(128 + signal.SIGTERM)
    between = len(s3_server.err)
    processes.start(*command).finish()

    retried = [x for x in job["RetryStrategy"]["EvaluateOnExit"] if x["Action"] == "RETRY"]
    assert str(first.returncode) in [rule.get("OnExitCode") for rule in retried]
    assert not re.search(r"PUT \S*/scatter-", s3_server.err[between:])
    used = set(permissions_used(s3_server.err[earlier:]))
    assert ("s3:PutObject", f"{name}/results/comparison/report.html") in used
    assert [each for each in used if not allowed(stack["JobRole"], *each)] == []
    result = bs.open_result(f"{job['Parameters']['out']}/results.zarr")
    np.testing.assert_array_equal(result.accuracy, accuracies)
