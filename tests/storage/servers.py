"""An HTTP server of files and a gateway to an S3 server, on loopback, that can be made to fail."""

import http.client
import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.storage import FsspecStore


class Answering(BaseHTTPRequestHandler):
    """Asks the server's `fault` about each request. It may give (status, body, headers)."""

    def log_message(self, *arguments):
        pass

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if answer := self.server.fault(self) or self.usual():
            self.answer(*answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def answer(self, status, body=b"", headers=()):
        self.send_response_only(status)
        fields = {"Content-Length": len(body), **dict(headers), "Connection": "close"}
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Files(Answering, SimpleHTTPRequestHandler):
    """With `is_plain`, Python's own server: index pages and no ranges. Otherwise the reverse."""

    def usual(self):
        if self.server.is_plain:
            return getattr(SimpleHTTPRequestHandler, f"do_{self.command}")(self)
        file = Path(self.translate_path(self.path))
        if not file.is_file():
            return (404,)
        content = file.read_bytes()
        if "Range" not in self.headers:
            return 200, content
        first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"]).groups()
        part = (
            slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
        )
        if not (span := range(len(content))[part]):
            return (416,)
        return 206, content[part], {"Content-Range": f"bytes {span[0]}-{span[-1]}/{len(content)}"}


class Gateway(Answering):
    """Passes each request on to the server at `upstream`."""

    protocol_version = "HTTP/1.1"

    def usual(self):
        upstream = http.client.HTTPConnection(self.server.upstream)
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        try:
            upstream.request(self.command, self.path, self.body, headers)
            response = upstream.getresponse()
            fields = {name.title(): value for name, value in response.getheaders()}
            return response.status, response.read(), fields
        finally:
            upstream.close()


def zarr_store(url):
    """As zarr makes of a URL, but with connections that fsspec closes."""
    files, path = fsspec.url_to_fs(url)
    return FsspecStore(AsyncFileSystemWrapper(files, asynchronous=True), path=path)


def s3_error(status, code, message):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


def no_fault(request):
    return None


@contextmanager
def serving(handler, **options):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, **options)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.fault, server.is_plain = no_fault, False
        server.handle_error = lambda *arguments: None  # A client may hang up early.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
