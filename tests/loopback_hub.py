"""Enough of the Hub's HTTP API, on loopback, for the real clients to read and push."""

import base64
import hashlib
import json
import os
import re
import socket
import ssl
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

import trustme

REPO = r"(?P<repo>[^/]+/[^/]+)"
TLS_HANDSHAKE = b"\x16"


@dataclass(frozen=True)
class Blob:
    path: Path
    size: int
    sha256: str
    git_id: str
    lfs: bool


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=dict)

    @property
    def head(self):
        return next(reversed(self.commits))

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        self.commits[os.urandom(20).hex()] = files
        return self.head


@dataclass(frozen=True)
class Link:
    bytes_a_second: float = 150e6
    bytes_a_connection: float = 60e6
    delay: float = 0.03


class Hub(ThreadingHTTPServer):
    """Large files are redirected to a CDN: the same server, under another host name."""

    request_queue_size = 128

    def __init__(self, storage):
        super().__init__(("127.0.0.1", 0), Handler)
        self.storage, self.repos, self.blobs = storage, {}, {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log = []  # (method, path)
        self.served = Counter()  # bytes, by file
        self.tokens = set()
        # Given (method, path): None, a status, "drop", "cut", "stall", "html" or
        # "lose the answer".
        self.fault = lambda method, path: None
        self.retry_after = "0"
        self.link, self._link_free_at, self._link_lock = None, 0, threading.Lock()
        self.cdn_url = f"http://localhost:{self.server_port}"
        self.cdn_tokens = set()
        self.address_seconds = 3600  # how long a signed address lasts
        self.resolve_limit, self.resolves = (3000, 300), []  # calls, in so many seconds
        self.ignores_ranges = self.xet = self.lists_only_xet = False
        self.tls = None

    def secure_cdn(self, certified_name="localhost"):
        """Serve the CDN over TLS. Returns the environment of a client that trusts its issuer."""
        issuer, self.tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issuer.issue_cert(certified_name).configure_cert(self.tls)
        issuer.cert_pem.write_to_path(trusted := self.storage / "issuer.pem")
        self.cdn_url = f"https://localhost:{self.server_port}"
        return {"SSL_CERT_FILE": str(trusted)}

    def pace(self, count, connection_free_at):
        """Wait until the link has carried these bytes. Returns when the connection is free."""
        with self._link_lock:
            # A little unused time carries over, as it would in the buffers along the way.
            start = max(self._link_free_at, time.monotonic() - 0.01)
            self._link_free_at = free_at = start + count / self.link.bytes_a_second
        own = connection_free_at + count / self.link.bytes_a_connection
        time.sleep(max(0, max(free_at, own) - time.monotonic()))
        return max(own, time.monotonic() - 0.005)

    def handle_error(self, *_):
        pass  # clients hang up when they are killed

    def blob(self, path, lfs):
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        size = path.stat().st_size
        content = sha256.encode() if lfs else path.read_bytes()
        git_id = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
        return Blob(path, size, sha256, git_id, lfs)

    def store(self, content, lfs):
        path = self.storage / hashlib.sha256(content).hexdigest()
        path.write_bytes(content)
        return self.blob(path, lfs)

    def serve_folder(self, repo, folder):
        """Commit the folder's files as they are, without copying them."""
        paths = [path for path in folder.rglob("*") if path.is_file()]
        files = {p.relative_to(folder).as_posix(): self.blob(p, p.suffix != ".md") for p in paths}
        return self.repos.setdefault(repo, Repo()).commit(files)

    def put(self, repo, path, content):
        self.repos[repo].commit({**self.repos[repo].files, path: self.store(content, lfs=False)})

    def text(self, repo, path):
        return self.repos[repo].files[path].path.read_text()

    def count(self, method, part):
        return sum(method == seen and part in path for seen, path in self.log)

    def environment(self, home):
        """For a client process that knows no Hub but this one."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        return kept | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_TOKEN": "hf_loopbackSecret",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }


@contextmanager
def running(storage):
    storage.mkdir(parents=True, exist_ok=True)
    with Hub(storage) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


class Refusal(Exception):
    def __init__(self, status, code="", headers=None):
        self.status, self.code, self.headers = status, code, headers or {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        if self.server.tls and self.request.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        if isinstance(self.request, ssl.SSLSocket):  # the server knows only the plain socket
            self.request.close()

    def log_message(self, *_):
        pass

    def serve(self):
        hub, url = self.server, urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.log.append((self.command, unquote(url.path)))
        on_cdn = self.headers["Host"].startswith("localhost")
        (hub.cdn_tokens if on_cdn else hub.tokens).add(self.headers.get("Authorization"))
        time.sleep(hub.link.delay if hub.link else 0)
        self.fault = hub.fault(self.command, unquote(url.path))
        try:
            if self.fault == "html":
                self.send(b"<html>Bad gateway</html>", 502, {"Content-Type": "text/html"})
                return
            if self.fault in ("drop", "stall"):
                time.sleep(20 * (self.fault == "stall"))
                self.close_connection = True
                return
            if isinstance(self.fault, int):
                raise Refusal(self.fault)
            if isinstance(self.fault, Refusal):
                raise self.fault
            for methods, pattern, action in ROUTES:
                if self.command in methods and (found := re.fullmatch(pattern, url.path)):
                    action(self, **{k: unquote(v or "") for k, v in found.groupdict().items()})
                    return
            raise Refusal(404)
        except Refusal as refusal:
            headers = {
                "X-Error-Code": refusal.code,
                "Content-Type": "application/json",
                **refusal.headers,
            }
            if refusal.status == 429 and not refusal.headers:
                headers["Retry-After"] = hub.retry_after
            self.send(json.dumps({"error": refusal.code}).encode(), refusal.status, headers)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def send(self, body, status=200, headers=None):
        self.close_connection = self.fault in ("cut", "lose the answer")
        if self.fault == "lose the answer":
            return
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if self.fault == "cut" else body)

    def answer(self, value):
        self.send(json.dumps(value).encode(), headers={"Content-Type": "application/json"})

    def resolve(self, repo, revision):
        if not (found := self.server.repos.get(repo)):
            raise Refusal(404, "RepoNotFound")
        commit = found.head if revision in ("", "main") else revision
        if commit not in found.commits:
            raise Refusal(404, "RevisionNotFound")
        return commit, found.commits[commit]

    def info(self, repo, revision):
        commit, files = self.resolve(repo, revision)
        siblings = [{"rfilename": path} for path in files]
        private = self.server.repos[repo].private
        self.answer({"id": repo, "sha": commit, "private": private, "siblings": siblings})

    def entries(self, repo, revision):
        files = self.resolve(repo, revision)[1]
        folders = {str(folder) for path in files for folder in Path(path).parents} - {"."}
        entries = [{"type": "directory", "path": path, "oid": "0"} for path in sorted(folders)]
        for path, blob in files.items():
            lfs = {"lfs": {"oid": blob.sha256, "size": blob.size, "pointerSize": 130}}
            entry = {"type": "file", "path": path, "size": blob.size, "oid": blob.git_id}
            lfs = {"xetHash": blob.sha256[::-1]} if self.server.lists_only_xet else lfs
            entries.append(entry | (lfs if blob.lfs else {}))
        return entries

    def tree(self, repo, revision, folder):
        prefix = f"{folder}/" if folder else ""
        below = [e for e in self.entries(repo, revision) if e["path"].startswith(prefix)]
        if folder and not below:
            raise Refusal(404, "EntryNotFound")
        recursive = self.query.get("recursive", [""])[0].lower() in ("true", "1")
        self.answer([e for e in below if recursive or "/" not in e["path"].removeprefix(prefix)])

    def paths_info(self, repo, revision):
        wanted = parse_qs(self.body.decode()).get("paths", [])
        self.answer([entry for entry in self.entries(repo, revision) if entry["path"] in wanted])

    def history(self, repo, revision):
        details = {"authors": [], "date": "2026-01-01T00:00:00.000Z", "title": "", "message": ""}
        self.answer([{"id": sha, **details} for sha in reversed(self.server.repos[repo].commits)])

    def download(self, repo, revision, path):
        commit, files = self.resolve(repo, revision)
        if self.server.repos[repo].gated:
            raise Refusal(403, "GatedRepo")
        if not (blob := files.get(path)):
            raise Refusal(404, "EntryNotFound")
        hub, now = self.server, time.time()
        calls, seconds = hub.resolve_limit
        hub.resolves = [each for each in hub.resolves if each > now - seconds]
        if len(hub.resolves) >= calls:
            reset = int(hub.resolves[0] + seconds - now) + 1
            raise Refusal(429, "", {"RateLimit": f'"resolvers";r=0;t={reset}'})
        hub.resolves.append(now)
        if not blob.lfs:
            self.content(path, blob, {"ETag": f'"{blob.git_id}"', "X-Repo-Commit": commit})
            return
        hub.blobs.setdefault(blob.sha256, blob)
        address = (
            f"{hub.cdn_url}/cdn/{blob.sha256}/{quote(path)}?expires={now + hub.address_seconds}"
        )
        headers = {"X-Linked-Etag": f'"{blob.sha256}"', "X-Linked-Size": blob.size}
        headers |= {"X-Xet-Hash": blob.sha256} if hub.xet else {}
        self.send(b"", 302, {**headers, "X-Repo-Commit": commit, "Location": address})

    def cdn(self, oid, path):
        if float(self.query["expires"][0]) < time.time():
            raise Refusal(403, "SignatureError")
        self.content(path, self.server.blobs[oid], {"ETag": f'"{oid}"'})

    def content(self, path, blob, headers):
        hub, start, stop = self.server, 0, blob.size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked := not hub.ignores_ranges and asked:
            start, stop = int(asked[1]), min(int(asked[2] or stop) + 1, stop)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{blob.size}"
        headers |= {"Accept-Ranges": "bytes", "Content-Length": stop - start}
        self.send(b"", 206 if asked else 200, headers)
        if self.command == "HEAD" or self.fault == "lose the answer":
            return
        stop, free_at = (start + stop) // 2 if self.fault == "cut" else stop, time.monotonic()
        with blob.path.open("rb") as file:
            for offset in range(start, stop, 1 << 18):
                count = min(1 << 18, stop - offset)
                free_at = hub.pace(count, free_at) if hub.link else 0
                hub.served[path] += count
                if isinstance(self.connection, ssl.SSLSocket):  # whose sendfile goes by 8 KB
                    self.connection.sendall(os.pread(file.fileno(), count, offset))
                else:
                    self.connection.sendfile(file, offset, count)

    def xet_token(self, repo, revision):
        """It leads to a storage service that is down."""
        access = {"casUrl": f"{self.server.url}/cas", "accessToken": "xet", "exp": 2**31 - 1}
        headers = {"X-Xet-Cas-Url": access["casUrl"], "X-Xet-Access-Token": "xet"}
        self.send(
            json.dumps(access).encode(), 200, {**headers, "X-Xet-Token-Expiration": access["exp"]}
        )

    def xet_storage(self):
        raise Refusal(503)

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if name not in self.server.repos:
            private = bool(asked.get("private")) or asked.get("visibility") == "private"
            self.server.repos[name] = Repo(private)
            self.server.repos[name].commit({})
        self.answer({"url": f"{self.server.url}/datasets/{name}"})

    def validate(self):
        if "license: nonsense" in json.loads(self.body)["content"]:
            self.send(json.dumps({"errors": [{"message": '"license" is not valid'}]}).encode(), 400)
        else:
            self.answer({"errors": [], "warnings": []})

    def preupload(self, repo, revision):
        gitignore = self.resolve(repo, revision)[1].get(".gitignore")
        modes, patterns = [], gitignore.path.read_text().split() if gitignore else []
        for file in json.loads(self.body)["files"]:
            lfs = file["path"].endswith(".parquet") or file["size"] > 100_000
            ignored = any(Path(file["path"]).match(pattern) for pattern in patterns)
            mode = {"uploadMode": "lfs" if lfs else "regular", "shouldIgnore": ignored}
            modes.append({"path": file["path"], **mode})
        self.answer({"files": modes})

    def lfs_batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for wanted in objects:
            if wanted["oid"] not in self.server.blobs:
                wanted["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{wanted['oid']}"}}
        self.answer({"transfer": "basic", "objects": objects})

    def lfs_upload(self, oid):
        if (blob := self.server.store(self.body, lfs=True)).sha256 != oid:
            raise Refusal(400, "BadChecksum")
        self.server.blobs[oid] = blob
        self.answer({})

    def commit(self, repo, revision):
        head, files = self.resolve(repo, revision)
        files = dict(files)
        if len(self.body.splitlines()) > 101:
            raise Refusal(400, "Too many files in one commit")
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit", head) != head:
                raise Refusal(412, "A commit has happened since")
            if key == "file":
                files[value["path"]] = self.server.store(base64.b64decode(value["content"]), False)
            if key == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            if key == "deletedFile" and not files.pop(value["path"], None):
                raise Refusal(404, "EntryNotFound")
        commit = self.server.repos[repo].commit(files)
        url = f"{self.server.url}/datasets/{repo}/commit/{commit}"
        self.answer({"commitUrl": url, "commitOid": commit})


API, REVISION = f"/api/datasets/{REPO}", "(?P<revision>[^/]+)"
ROUTES = (
    ("GET", f"{API}(?:/revision/{REVISION})?", Handler.info),
    ("GET", f"{API}/tree/{REVISION}(?:/(?P<folder>.*))?", Handler.tree),
    ("GET", f"{API}/commits/{REVISION}", Handler.history),
    ("POST", f"{API}/paths-info/{REVISION}", Handler.paths_info),
    ("GET HEAD", f"/datasets/{REPO}/resolve/{REVISION}/(?P<path>.+)", Handler.download),
    ("GET HEAD", "/cdn/(?P<oid>[^/]+)/(?P<path>.+)", Handler.cdn),
    ("GET", f"{API}/xet-(?:read|write)-token/{REVISION}", Handler.xet_token),
    ("GET HEAD POST PUT", "/cas/.*", Handler.xet_storage),
    ("POST", "/api/repos/create", Handler.create),
    ("POST", "/api/validate-yaml", Handler.validate),
    ("POST", f"{API}/preupload/{REVISION}", Handler.preupload),
    ("POST", f"/datasets/{REPO}.git/info/lfs/objects/batch", Handler.lfs_batch),
    ("PUT", "/lfs/(?P<oid>.+)", Handler.lfs_upload),
    ("POST", f"{API}/commit/{REVISION}", Handler.commit),
)
