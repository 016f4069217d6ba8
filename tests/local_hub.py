"""Enough of the Hugging Face Hub, on loopback, for its real clients."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from support import serving

TOKEN = "hf_local"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=lambda: {"0" * 40: {}})
    branches: dict = field(default_factory=lambda: {"main": "0" * 40})

    @property
    def files(self):
        return self.commits[self.branches["main"]]


class LocalHub:
    def __init__(self, port):
        self.repos, self.blobs, self.break_uploads = {}, {}, False
        self.failures = {}  # by the end of a path: a status and a message, or None for a truncated body
        self.url = f"http://127.0.0.1:{port}"
        self._serving = serving(type("Handler", (Handler,), {"hub": self}), port)

    def __enter__(self):
        self._serving.__enter__()
        return self

    def __exit__(self, *error):
        self._serving.__exit__(*error)


class Handler(BaseHTTPRequestHandler):
    hub: LocalHub

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def missing(self, what, headers=()):
        self.reply({"error": what}, 404, {"X-Error-Code": f"{what}NotFound", **dict(headers)})

    def route(self):
        path = urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        for ending, failure in self.hub.failures.items():
            if path.endswith(ending) and failure:
                return self.reply({"error": failure[1]}, failure[0], {"Retry-After": 0})
            if path.endswith(ending) and self.command == "GET":
                return self.reply(b"a", 200, {"Content-Length": 1000})
        if path == "/api/validate-yaml":
            return self.reply({})
        if path.startswith("/blobs/"):
            if self.hub.break_uploads:
                return self.reply({"error": "broken"}, 400)
            self.hub.blobs[path.removeprefix("/blobs/")] = body
            return self.reply({})
        if self.command == "POST" and not signed_in and "paths-info" not in path:
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        found = re.fullmatch(
            r"/(?:api/)?(?:(model|dataset)s/)?([^/]+/[^/]+?)(?:\.git)?(?:/([\w-]+)/([^/]+)/?(.*))?", path
        )
        repo = found and self.hub.repos.get((found[1] or "model", found[2]))
        if not repo or (repo.private and not signed_in):
            return self.missing("Repo")
        name, action, revision, inner = found[2], found[3], unquote(found[4] or "main"), unquote(found[5] or "")
        if action == "info":
            actions = [
                {**blob, "actions": {"upload": {"href": f"{self.hub.url}/blobs/{blob['oid']}"}}}
                for blob in json.loads(body)["objects"]
            ]
            return self.reply({"objects": actions})
        if action == "branch":
            repo.branches.setdefault(revision, repo.branches["main"])
            return self.reply({})
        sha = repo.branches.get(revision, revision)
        if sha not in repo.commits:
            return self.missing("Revision")
        files = repo.commits[sha]
        if action == "preupload":
            modes = [
                {
                    "path": file["path"],
                    "uploadMode": "lfs" if file["size"] > 50_000 else "regular",
                    "shouldIgnore": False,
                }
                for file in json.loads(body)["files"]
            ]
            return self.reply({"files": modes})
        if action == "commit":
            return self.commit(repo, name, revision, dict(files), body)
        if action == "resolve":
            return self.download(files.get(inner), sha)
        if action in ("tree", "paths-info"):
            return self.listing(files, inner, parse_qs(body.decode()).get("paths"))
        siblings = [{"rfilename": file} for file in files]
        self.reply({"id": name, "sha": sha, "private": repo.private, "siblings": siblings})

    do_GET = do_HEAD = do_POST = do_PUT = route

    def create(self, request):
        kind, name = request.get("type") or "model", f"{request.get('organization') or 'me'}/{request['name']}"
        status = 409 if (kind, name) in self.hub.repos else 200
        self.hub.repos.setdefault(
            (kind, name), Repo(request.get("visibility") == "private" or bool(request.get("private")))
        )
        self.reply({"url": f"{self.hub.url}/{'datasets/' * (kind == 'dataset')}{name}"}, status)

    def commit(self, repo, name, branch, files, body):
        for operation in map(json.loads, body.splitlines()):
            value = operation["value"]
            if operation["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif operation["key"] == "lfsFile":
                files[value["path"]] = self.hub.blobs[value["oid"]]
            elif operation["key"] == "deletedFile":
                del files[value["path"]]
        sha = repo.branches[branch] = hashlib.sha1(name.encode() + body).hexdigest()
        repo.commits[sha] = files
        self.reply({"commitUrl": f"{self.hub.url}/{name}/commit/{sha}", "commitOid": sha})

    def download(self, content, sha):
        if content is None:
            return self.missing("Entry", {"X-Repo-Commit": sha})
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', "X-Repo-Commit": sha}
        if expected := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.reply(content[int(expected[1]) : int(expected[2] or len(content)) + 1], 206, headers)
        self.reply(content, 200, headers)

    def listing(self, files, directory, expected):
        entries = {}
        for path, content in files.items():
            entries[path] = {
                "type": "file",
                "path": path,
                "size": len(content),
                "oid": hashlib.sha1(content).hexdigest(),
            }
            while path := path.rpartition("/")[0]:
                entries[path] = {"type": "directory", "path": path, "oid": "0" * 40}
        if expected:
            return self.reply([entries[path] for path in expected if path in entries])
        if directory and entries.get(directory, {}).get("type") != "directory":
            return self.missing("Entry")
        recursive = "recursive=true" in self.path.lower()
        inside = [path for path in entries if path.startswith(f"{directory}/" if directory else "")]
        self.reply([entries[path] for path in inside if recursive or path.rpartition("/")[0] == directory])
