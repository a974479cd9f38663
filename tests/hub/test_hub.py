"""Downloads by name, against a mock Hub and with huggingface_hub as the reference."""

import fcntl
import os
import subprocess
import threading
from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir, snapshot_download

from harness.server import DEFAULT_MODEL, PATIENCE, SHOAL
from hub.mock_hub import INDEX, NAME, SHARDS, MockHub, index_of, needed_files, small_files

PROBE = SHOAL.with_name("hub_probe")
SHARD = SHARDS[0]


class User:
    """Someone with an empty home folder, whose only Hub is the mock."""

    def __init__(self, home, hub):
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.blobs = self.cache / "models--owner--model/blobs"
        self._env = {"HOME": str(home), "HF_ENDPOINT": hub.url + "/"}

    def start(self, *arguments, **env):
        return subprocess.Popen(
            [PROBE, *(arguments or [NAME])],
            env=self._env | {name: str(value) for name, value in env.items()},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def resolve(self, *arguments, **env):
        process = self.start(*arguments, **env)
        folder, self.log = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, self.log
        return Path(folder.rstrip("\n"))

    def error(self, *arguments, **env):
        process = self.start(*arguments, **env)
        log = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 1, log
        return log.splitlines()[-1]


@pytest.fixture
def hub():
    with MockHub().running() as hub:
        yield hub


@pytest.fixture
def user(tmp_path, hub):
    return User(tmp_path, hub)


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def layout(cache):
    repository = cache / "models--owner--model"
    return {
        f.relative_to(cache): f.readlink() if f.is_symlink() else f.read_bytes()
        for part in ("blobs", "refs", "snapshots")
        for f in (repository / part).rglob("*")
        if not f.is_dir()
    }


def break_off_at(size, then=lambda: None):
    def fault(exchange, data):
        exchange.begin(200, {"Content-Length": len(data)})
        exchange.wfile.write(data[:size])
        then()

    return fault


def starts(hub, path):
    return [first for name, first in hub.downloads if name == path]


def test_downloads_only_what_serving_reads(hub, user):
    assert contents(user.resolve(NAME, "--without-weights")) == small_files()
    assert contents(user.resolve()) == needed_files()
    assert f"Downloading {SHARD}: 100% of 1.2 MB" in user.log
    assert len(hub.downloads) == len(set(hub.downloads))


def test_a_single_file_of_weights_comes_before_an_index(hub, user):
    hub.files["model.safetensors"] = b"weights"
    assert contents(user.resolve()) == small_files() | {"model.safetensors": b"weights"}


def test_tiktoken_ranks_may_stand_in_for_tokenizer_json(hub, user):
    del hub.files["tokenizer.json"]
    assert "it has no tokenizer.json" in user.error()
    hub.files |= {"tiktoken.model": b"YQ== 0", "tokenization_kimi.py": b"import tiktoken"}
    files = contents(user.resolve())
    assert files.keys() ^ needed_files().keys() == {"tokenizer.json", "tiktoken.model"}
    assert contents(user.resolve(HF_HUB_OFFLINE=1)) == files


def test_the_cache_is_interchangeable_with_huggingface_hub(hub, user, tmp_path):
    options = {"endpoint": hub.url, "allow_patterns": list(needed_files()), "token": False}
    ours = user.resolve()
    theirs = Path(snapshot_download(NAME, cache_dir=tmp_path / "reference", **options))
    assert layout(user.cache) == layout(tmp_path / "reference")
    assert not scan_cache_dir(user.cache).warnings

    hub.downloads.clear()
    for offline in (True, False):
        found = snapshot_download(NAME, cache_dir=user.cache, local_files_only=offline, **options)
        assert Path(found) == ours
        assert user.resolve(HF_HUB_CACHE=tmp_path / "reference", HF_HUB_OFFLINE=offline) == theirs
    assert not hub.downloads


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": ""}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "./c/"}, "c"),
    ],
)
def test_variables_place_the_cache(hub, user, env, cache):
    folder = user.home / user.resolve(**env)
    assert folder == user.home / cache / "models--owner--model/snapshots" / hub.commit
    assert contents(folder) == needed_files()


def test_a_new_commit_downloads_only_what_changed(hub, user):
    old = user.resolve()
    hub.commit, hub.files["config.json"], hub.downloads = "b" * 40, b"[]", []
    new = user.resolve()
    assert hub.downloads == [("config.json", 0)]
    assert contents(new) == contents(old) | {"config.json": b"[]"}
    assert user.resolve(HF_HUB_OFFLINE=1) == new != old


def test_the_cache_serves_when_the_hub_does_not(hub, user):
    assert "HF_HUB_OFFLINE is set" in user.error(HF_HUB_OFFLINE="yes")
    assert not hub.requests
    user.resolve(NAME, "--without-weights")
    assert "has no model.safetensors" in user.error(HF_HUB_OFFLINE=1)
    folder = user.resolve()

    hub.outages = 1
    assert user.resolve() == folder
    assert user.log.endswith("cannot be updated: HTTP 503\n")

    hub.commit, hub.files[SHARD] = "b" * 40, b"new"
    hub.faults[SHARD] = [lambda exchange, _: exchange.reply(403)]
    assert user.resolve() == folder == user.resolve(HF_HUB_OFFLINE=1)

    (folder / SHARD).resolve().unlink()
    assert f"has no {SHARD}" in user.error(HF_HUB_OFFLINE=1)


def test_the_token_goes_to_the_hub_alone(hub, user):
    hub.token = "hf_right"
    assert "needs HF_TOKEN" in user.error()
    message = user.error(HF_TOKEN="hf_wrong")
    assert "needs a token with access" in message and "hf_wrong" not in message
    user.resolve(HF_TOKEN="hf_right\n", HF_HUB_CACHE="first")
    user.cache.parent.mkdir(parents=True)
    (user.cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_right\r\n")
    assert contents(user.resolve()) == needed_files()
    assert hub.storage_credentials == {None}


def test_passing_faults_are_retried_from_where_they_struck(hub, user):
    hub.outages = 1
    hub.faults[SHARD] = [break_off_at(1000), lambda exchange, _: exchange.reply(429, b"Slow down")]
    assert contents(user.resolve()) == needed_files()
    assert starts(hub, SHARD) == [0, 1000, 1000]


def test_a_stalled_download_is_retried(hub, user):
    released = threading.Event()
    hub.faults[SHARD] = [break_off_at(0, then=released.wait)]
    try:
        assert contents(user.resolve(HF_HUB_DOWNLOAD_TIMEOUT=1)) == needed_files()
    finally:
        released.set()


@pytest.mark.parametrize(
    ("left", "ignores_range", "expected_starts"),
    [
        (lambda data: data[:500], False, [500]),
        (lambda data: data[:500], True, [500, 0]),
        (lambda data: data, False, []),
        (lambda data: b"x" * 500, False, [500, 0]),
        (lambda data: data + b"x", False, [0]),
    ],
)
def test_resumes_what_an_earlier_run_left(hub, user, left, ignores_range, expected_starts):
    user.blobs.mkdir(parents=True)
    (user.blobs / f"{hub.digest(SHARD)}.incomplete").write_bytes(left(hub.files[SHARD]))
    hub.faults[SHARD] = [lambda exchange, data: exchange.reply(200, data)] * ignores_range
    assert contents(user.resolve()) == needed_files()
    assert starts(hub, SHARD) == expected_starts
    assert not list(user.blobs.glob("*.incomplete"))


@pytest.mark.parametrize("path", ["config.json", SHARD])
@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[::-1], "does not match its checksum"), (lambda data: data * 2, "longer")],
)
def test_a_damaged_file_never_enters_the_cache(hub, user, path, damage, message):
    hub.faults[path] = [lambda exchange, data: exchange.reply(200, damage(data))]
    assert message in user.error()
    assert not (user.blobs / hub.digest(path)).exists()
    assert contents(user.resolve()) == needed_files()


def test_a_truncated_blob_is_replaced(user):
    os.truncate(user.resolve() / SHARD, 10)
    assert contents(user.resolve()) == needed_files()


def test_processes_wait_for_the_lock_and_download_once(hub, user):
    lock_path = user.cache / f".locks/models--owner--model/{hub.digest(SHARD)}.lock"
    lock_path.parent.mkdir(parents=True)
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [user.start() for _ in range(3)]
        for process in processes:
            assert any(f"writing {SHARD}" in line for line in process.stderr)
        assert not starts(hub, SHARD)
    for process in processes:
        folder = process.communicate(timeout=PATIENCE)[0]
        assert contents(Path(folder.strip())) == needed_files()
    assert len(hub.downloads) == len(set(hub.downloads))


@pytest.mark.parametrize("name", ["../../../../../escaped", "{home}/escaped", "a/../../escaped"])
def test_an_index_cannot_name_a_file_outside_the_snapshot(hub, user, name):
    name = name.format(home=user.home)
    hub.files |= {INDEX: index_of(name), name: b"x"}
    assert "outside the checkpoint" in user.error()
    assert not list(user.home.rglob("escaped"))


def test_a_commit_or_digest_cannot_be_a_path(hub, user):
    hub.listed["config.json"] = {"oid": "../../escaped".rjust(40, "/")}
    assert "does not give its checksum" in user.error()
    hub.commit = "../../escaped"
    assert "names no commit" in user.error()
    assert not list(user.home.iterdir())


def test_what_cannot_work_is_refused_before_the_weights(hub, user):
    hub.listed[SHARD] = {"size": 2**62}
    assert "the cache's disk has" in user.error()
    hub.commit, hub.files[INDEX] = "b" * 40, b"{"
    assert "has no weight_map" in user.error()
    del hub.files[INDEX]
    assert f"has no model.safetensors or {INDEX}" in user.error()
    del hub.files["tokenizer.json"]
    assert "has no tokenizer.json" in user.error()
    assert "HTTP 404: Repository not found" in user.error("owner/other")
    assert not starts(hub, SHARD)


def test_a_path_never_reaches_the_hub(hub, user):
    (user.home / NAME).mkdir(parents=True)
    (user.home / "model.gguf").touch()
    assert user.resolve() == Path(NAME)
    assert "is a file" in user.error("model.gguf")
    for missing in ("./absent", user.home / "absent", "a/b/c", "a--b", "a/b?c", ""):
        assert "neither a folder" in user.error(missing)
    assert not hub.requests


def test_the_real_hub_gives_the_same_files(default_model, tmp_path):
    output = subprocess.check_output(
        [PROBE, DEFAULT_MODEL, "--without-weights"],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path)},
        text=True,
    )
    files = contents(Path(output.strip()))
    assert files.keys() >= {"config.json", "tokenizer.json", "tokenizer_config.json"}
    assert files == {name: (default_model / name).read_bytes() for name in files}
