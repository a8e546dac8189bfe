"""A Hugging Face hub on loopback, as the fixture `hub`."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

_MODEL = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(refs|revision|tree)(?:/([^/]+)/?(.*))?)?")
_FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


def _hash(content):
    return hashlib.sha1(content).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.branches = {}  # name: {revision: commit}
        self.commits = {}  # commit: {file: content}
        self.gated = set()
        self.down = False  # drop every connection
        self.status = None  # answer everything with this
        self.requests = []  # (method, path)

    def publish(self, name, folder, revision="main"):
        """Serve a folder's files as they are now. `name` is owner/model. Gives the commit."""
        files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        commit = _hash(f"{name} {revision} {len(self.commits)}".encode())
        self.branches.setdefault(name, {})[revision], self.commits[commit] = commit, files
        return commit

    @property
    def downloads(self):
        """The names of the files that were sent."""
        sent = (_FILE.fullmatch(path) for method, path in self.requests if method == "GET")
        return [match[4] for match in sent if match]

    def answer(self, path):
        """Status, headers and body."""
        match = _MODEL.fullmatch(path) or _FILE.fullmatch(path)
        if self.status or not match:
            return self.status or 404, {}, b""
        name, action, revision, file = (part and unquote(part) for part in match.groups())
        if name not in self.branches:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        branches = self.branches[name]
        if action == "refs":
            refs = [
                {"name": branch, "ref": f"refs/heads/{branch}", "targetCommit": commit}
                for branch, commit in branches.items()
            ]
            return 200, {}, json.dumps({"branches": refs, "tags": [], "converts": []}).encode()
        commit = branches.get(revision or "main", revision)
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files, headers = self.commits[commit], {"X-Repo-Commit": commit}
        if action == "resolve" and name in self.gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if file and file not in files:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        if action == "resolve":
            return 200, headers | {"ETag": f'"{_hash(files[file])}"'}, files[file]
        listed = [
            {"type": "file", "path": f, "rfilename": f, "size": len(c), "oid": _hash(c)}
            for f, c in files.items()
        ]
        about = listed if action == "tree" else {"id": name, "sha": commit, "siblings": listed}
        return 200, {}, json.dumps(about).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append((self.command, path))
        if self.server.down:
            return
        status, headers, body = self.server.answer(path)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):
                self.wfile.write(body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """While a test runs, this process and its children see this hub alone, with an empty cache."""
    server, cache = Hub(), str(tmp_path / "hub-cache")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": cache,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    for name in ("transformers.utils.hub._hf_api", "huggingface_hub.hf_api.api.endpoint"):
        monkeypatch.setattr(name, server.url if name.endswith("endpoint") else None)
    variables = {
        "HF_ENDPOINT": server.url,
        "HF_HUB_CACHE": cache,
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield server
    server.shutdown()
    server.server_close()
