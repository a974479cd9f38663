"""One repository of a Hub that both Shoal and huggingface_hub can download from."""

import hashlib
import json
import random
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from harness.loopback import loopback_server

NAME = "owner/model"
SHARDS = ["model-00001-of-00002.safetensors", "more weights/#2 é.safetensors"]
INDEX = "model.safetensors.index.json"
PAGE_SIZE = 4


def index_of(*shards):
    return json.dumps({"weight_map": {f"w{i}": shard for i, shard in enumerate(shards)}}).encode()


def small_files():
    return {
        "config.json": b'{"model_type": "granitemoe"}',
        "generation_config.json": b"",
        "tokenizer.json": b'{"model": {}}',
        "tokenizer_config.json": b"{}",
        "special_tokens_map.json": b"{}",
        "added_tokens.json": b"{ }",
        "chat_template.jinja": b"{{ messages }}",
    }


def needed_files():
    shards = {name: random.Random(name).randbytes(1_200_000) for name in SHARDS}
    return small_files() | {INDEX: index_of(*SHARDS, SHARDS[0])} | shards


class MockHub:
    """As the real one does, it redirects to another origin for the weights."""

    def __init__(self):
        unneeded = ["README.md", "pytorch_model.bin", "consolidated.safetensors"]
        unneeded += ["original/config.json", "original/model.safetensors", "metal/model.bin"]
        self.files = needed_files() | {name: name.encode() for name in unneeded}
        self.commit = "a" * 40
        self.token = None  # If set, the repository is private.
        self.listed = {}  # By path: fields to list in place of the true ones.
        self.faults = {}  # By path: functions of (exchange, contents) that answer one request each.
        self.outages = 0  # How many requests to answer with 503.
        self.requests = []
        self.downloads = []  # (path, first byte)
        self.storage_credentials = set()

    @contextmanager
    def running(self):
        with loopback_server(self._hub) as self.url, loopback_server(self._storage) as self._cdn:
            yield self

    def digest(self, path):
        data = self.files[path]
        if path.endswith(".safetensors"):
            return hashlib.sha256(data).hexdigest()
        return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()

    def _hub(self, exchange):
        self.requests.append(exchange.path)
        url = urlsplit(exchange.path)
        if self.outages:
            self.outages -= 1
            exchange.reply(503, b"<html>Down for maintenance</html>")
        elif self.token and exchange.headers["Authorization"] != f"Bearer {self.token}":
            exchange.reply(401, {"error": "Invalid username or password."})
        elif url.path == f"/api/models/{NAME}/revision/main":
            exchange.reply(200, {"id": NAME, "sha": self.commit})
        elif url.path == f"/api/models/{NAME}/tree/{self.commit}":
            self._list(exchange, url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif url.path.startswith(f"/{NAME}/resolve/"):
            self._resolve(exchange, url.path.split("/", 5)[5])
        else:
            exchange.reply(404, {"error": "Repository not found"})

    def _list(self, exchange, url_path, cursor):
        entries = [{"type": "directory", "path": "more weights", "oid": "d" * 40}]
        for path, data in self.files.items():
            entry = {"oid": self.digest(path), "size": len(data)} | self.listed.get(path, {})
            if path.endswith(".safetensors"):
                entry |= {"oid": "f" * 40, "lfs": entry | {"pointerSize": 132}}
            entries.append(entry | {"type": "file", "path": path})
        end = cursor + PAGE_SIZE
        link = {"Link": f'<{self.url}{url_path}?recursive=true&cursor={end}>; rel="next"'}
        exchange.reply(200, entries[cursor:end], link if end < len(entries) else {})

    def _resolve(self, exchange, quoted):
        path = unquote(quoted)
        headers = {"X-Repo-Commit": self.commit, "ETag": f'"{self.digest(path)}"'}
        if path.endswith(".safetensors"):
            linked = {"X-Linked-Etag": headers["ETag"], "X-Linked-Size": len(self.files[path])}
            exchange.reply(302, b"Found", headers | linked | {"Location": f"{self._cdn}/{quoted}"})
        else:
            self._send(exchange, path, headers)

    def _storage(self, exchange):
        self.storage_credentials.add(exchange.headers["Authorization"])
        self._send(exchange, unquote(exchange.path[1:]), {})

    def _send(self, exchange, path, headers):
        data = self.files[path]
        first = int(exchange.headers.get("Range", "bytes=0-")[6:-1])
        if exchange.command == "GET":
            self.downloads.append((path, first))
        if self.faults.get(path):
            self.faults[path].pop(0)(exchange, data)
        elif first:
            span = f"bytes {first}-{len(data) - 1}/{len(data)}"
            exchange.reply(206, data[first:], headers | {"Content-Range": span})
        else:
            exchange.reply(200, data, headers)
