"""A web server on loopback for a folder of files. It also stands in for the Hugging Face Hub."""

import hashlib
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.jobs import run

REPOSITORY = "datasets/org/clicks"


def certificate(folder):
    """A server's TLS context, and the file of its self-signed certificate, alone in a hashed directory."""
    authority, key = folder / "authorities/loopback.pem", folder / "key.pem"
    authority.parent.mkdir()
    options = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", 1]
    names = ["-subj", "/CN=loopback", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(["openssl", "req", *options, *names, "-keyout", key, "-out", authority])
    run(["openssl", "rehash", authority.parent])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority, key)
    return context, authority


class Web(ThreadingHTTPServer):
    """Set `fault` to a function that gives a status, or "drop". `log` has each path and the bytes sent."""

    request_queue_size = 512

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.folder, self.fault, self.ranges, self.log = folder, lambda request: None, True, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that give up are expected."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        path, fault = unquote(urlsplit(self.path).path), self.server.fault(self)
        if fault == "drop":
            self.close_connection = True
            return
        status, headers, body = (fault, {}, b"") if fault else self._route(path)
        self.server.log.append((path, len(body) * (self.command == "GET")))
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD = answer

    def _route(self, path):
        if path == f"/api/{REPOSITORY}":
            return 200, {}, b'{"id": "org/clicks"}'
        if path.startswith(tree := f"/api/{REPOSITORY}/tree/main"):
            return self._tree(self.server.folder / path.removeprefix(tree).lstrip("/"))
        return self._file(self.server.folder / path.removeprefix(f"/{REPOSITORY}/resolve/main").lstrip("/"))

    def _tree(self, folder):
        if not folder.is_dir():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        entries = [
            {
                "type": "directory" if path.is_dir() else "file",
                "path": str(path.relative_to(self.server.folder)),
                "size": path.stat().st_size,
                "oid": "0" if path.is_dir() else hashlib.sha1(path.read_bytes()).hexdigest(),
            }
            for path in folder.iterdir()
        ]
        return 200, {}, json.dumps(entries).encode()

    def _file(self, path):
        if not path.is_file():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        data = path.read_bytes()
        headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        if self.server.ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return 206, headers, data[int(span[1]) : int(span[2]) + 1]
        return 200, headers, data

    def log_message(self, *arguments):
        pass
