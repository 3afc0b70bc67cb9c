"""The Compose file, as Compose reads it, and its commands as local processes."""

import json
from pathlib import Path

import pytest

from tests.deploy.hosts import DEPLOY, tool
from tests.deploy.installations import docker_image
from tests.failure.jobs import run_here
from tests.failure.processes import wait_until

SECRETS = {"JUPYTER_TOKEN": "made-up-token", "S3_SECRET": "made-up-secret"}


def configure(processes, secrets):
    words = ["--file", DEPLOY / "compose/compose.yaml", "--profile", "job", "config"]
    return processes.start(tool("docker-compose"), *words, "--format", "json", env=secrets)


@pytest.fixture
def services(processes):
    return json.loads(configure(processes, SECRETS).finish().out)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_nothing_starts_without_a_secret(secret, processes):
    assert f"set {secret}" in configure(processes, SECRETS | {secret: ""}).finish(1).err


def test_only_the_notebook_is_published_and_only_on_loopback(services):
    published = [(name, x["host_ip"]) for name in services for x in services[name].get("ports", [])]

    assert published == [("jupyter", "127.0.0.1")]
    assert not any("network_mode" in service for service in services.values())
    build = services["worker"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()


def test_the_commands_as_written(services, host, tmp_path):
    extra_packages = services["jupyter"]["build"]["args"]["EXTRA_PACKAGES"]
    host.prefer(docker_image(tmp_path / "image", extra_packages))
    host.env["PATH"] += f":{Path(tool('weed')).parent}"
    host.serve_as(*services)

    def start(name, **more):
        service = services[name]
        command = [*(service["entrypoint"] or []), *service["command"]]
        return host.start(*command, env=service["environment"] | more)

    def status(url, *options):
        command = [tool("curl"), "--silent", "--output", "/dev/null", "--write-out", "%{http_code}"]
        return host.start(*command, *options, url).finish().out

    # In the namespace, whoever runs the test is root.
    (tmp_path / "jupyter_server_config.py").write_text("c.ServerApp.allow_root = True")
    running = [start("jupyter", JUPYTER_CONFIG_DIR=str(tmp_path))]
    running += [start(name) for name in ("s3", "scheduler", "worker")]
    _, program, *health = services["s3"]["healthcheck"]["test"]
    wait_until(lambda: host.start(tool(program), *health).wait() == 0, *running)
    answer = json.loads(start("job").finish().out)

    assert answer["outputs"]["report"] == "s3://bigsubspace/demo/report.html"
    assert answer["plan"]["workers"] == 1
    assert answer["best"] == run_here("demo", tmp_path / "demo")["best"]
    assert status("http://s3:8333/bigsubspace/demo/results.csv") == "403"
    wait_until(lambda: 8888 in host.exposed(), *running)
    assert status("http://jupyter:8888/api/contents") == "403"
    token = f"Authorization: token {SECRETS['JUPYTER_TOKEN']}"
    assert status("http://jupyter:8888/api/contents", "--header", token) == "200"
    assert not any("made-up" in process.out + process.err for process in running)
