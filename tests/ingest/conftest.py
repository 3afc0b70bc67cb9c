"""A small tree of images whose pixels say which file they are, and an S3 server."""

import io
import socket
import subprocess
import sys
import time
import uuid

import fsspec
import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def png():
    def encode(pixels):
        content = io.BytesIO()
        pixels = np.full((4, 5), pixels, np.uint8) if np.isscalar(pixels) else pixels
        Image.fromarray(pixels).save(content, "png")
        return content.getvalue()

    return encode


@pytest.fixture
def tree(tmp_path, png):
    """Makes a folder from {path: bytes, pixels, or the one value of a 4 x 5 image}."""

    def make(files, name="photos"):
        for path, content in files.items():
            file = tmp_path / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else png(content))
        return tmp_path / name

    return make


@pytest.fixture(scope="session")
def s3_options():
    """The fsspec options of a moto server on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            assert server.poll() is None, "the S3 server did not start"
            yield {"endpoint_url": f"http://127.0.0.1:{port}", "key": "test", "secret": "made-up"}
        finally:
            server.kill()


@pytest.fixture
def bucket(s3_options):
    name = uuid.uuid4().hex
    fsspec.filesystem("s3", **s3_options).mkdir(name)
    return f"s3://{name}"
