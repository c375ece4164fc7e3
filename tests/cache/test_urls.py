"""Every request goes to a server that these tests start on loopback."""

import hashlib
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import fsspec
import pytest

from cache.helpers import copies, entries
from returnn_core import CachedFile, Config, UserError, open_dataset
from returnn_core.kit import global_config_ctx
from support import CONFORMANCE_FILES


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(unquote(self.path.partition("?")[0]))
        self.send_response(404 if content is None else 200)
        if content is not None and self.server.tells_size:
            self.send_header("Content-Length", str(len(content)))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.server.downloads += 1
        self.server.last_request = self.path, self.headers
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "busy":
            self.send_error(503)
        else:
            self.wfile.write(self.do_HEAD()[: 10 if fault == "cut" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.downloads, server.tells_size = {"/a b.bin": b"a" * 1000}, [], 0, True
        server.base = f"http://127.0.0.1:{server.server_port}"
        server.url = f"{server.base}/a%20b.bin?token=secret"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_download_is_made_once_per_version(new_cache, web):
    cache = new_cache()
    assert cache.size(CachedFile(web.url)) == 1000 and web.downloads == 0
    first = Path(cache.get_file(web.url))
    assert first.name == "a b.bin" and new_cache().get_file(web.url) == str(first) and web.downloads == 1
    web.files["/a b.bin"] = b"b" * 1000
    assert Path(cache.get_file(web.url)).read_bytes() == b"b" * 1000 and first.read_bytes() == b"a" * 1000


def test_cut_and_refused_downloads_are_retried(new_cache, web):
    web.faults = ["cut", "busy"]
    assert Path(new_cache().get_file(web.url)).read_bytes() == b"a" * 1000 and web.downloads == 3


def test_a_download_that_keeps_failing_leaves_nothing_and_shows_no_token(new_cache, web, caplog):
    cache, web.faults = new_cache(), ["cut", "busy", "busy"]
    with pytest.raises(UserError, match=r"Cannot read http://.*/a%20b\.bin: .*503") as error:
        cache.get_file(web.url)
    assert entries(cache) == [] and "secret" not in str(error.value) + caplog.text


def test_urls_that_cannot_be_served_say_why(new_cache, web):
    with pytest.raises(UserError, match=r"/absent: .*404"):
        new_cache().get_file(f"{web.base}/absent")
    with pytest.raises(UserError, match=r"needs 1\.0 kB.*more room"):
        new_cache(max_size=10).get_file(web.url)
    with pytest.raises(UserError, match="Protocol not known"):
        new_cache().get_file("nonesuch://bucket/a")
    web.tells_size = False
    with pytest.raises(UserError, match="does not tell the size"):
        new_cache().get_file(web.url)


@pytest.mark.parametrize(("name", "stored"), [("x%2F..%2Fup", "up"), ("x/", "file"), ("n" * 300, "n" * 255)])
def test_odd_names_stay_inside_their_entry(new_cache, web, name, stored):
    cache, web.files[unquote(f"/{name}")] = new_cache(), b"content"
    assert Path(cache.get_file(f"{web.base}/{name}")).read_bytes() == b"content" and copies(cache) == [stored]


def test_a_missing_extra_comes_with_its_install_command(new_cache, web, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(UserError, match=r"pip install .*cache.*\[http\]"):
        new_cache().get_file(web.url)


@pytest.fixture
def s3(monkeypatch):
    """The storage options of a server with an empty bucket `corpus`."""
    from moto.server import ThreadedMotoServer

    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    storage = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    fsspec.filesystem("s3", **storage).mkdirs("corpus", exist_ok=True)
    yield storage
    server.stop()


def test_s3_objects_are_cached_by_version(new_cache, s3):
    cache, bucket = new_cache(storage_options={"s3": s3}), fsspec.filesystem("s3", skip_instance_cache=True, **s3)
    for content in (b"", b"a" * ((8 << 20) + 3), b"old", b"new"):
        bucket.pipe("corpus/x/a.bin", content)
        with cache.hold(CachedFile("s3://corpus/x/a.bin")) as path:
            assert Path(path).read_bytes() == content and copies(cache) == ["a.bin"]
    with pytest.raises(UserError, match=r"s3://corpus/absent: not found"):
        cache.get_file("s3://corpus/absent")
    with pytest.raises(UserError, match="is a directory"):
        cache.get_file("s3://corpus/x")


def test_files_on_s3_and_the_web_are_distributed_like_local_ones(options, s3, web):
    local = [CONFORMANCE_FILES / f"dist-feat{i}.hdf" for i in range(6)]
    for file in local:
        fsspec.filesystem("s3", **s3).pipe(f"corpus/{file.name}", file.read_bytes())
        web.files[f"/{file.name}"] = file.read_bytes()
    remote = [f"{'s3://corpus' if i % 2 else web.base}/{file.name}" for i, file in enumerate(local)]

    def sub_dataset(files):
        return {"class": "HDFDataset", "files": [CachedFile(str(f)) for f in files], "seq_ordering": "random"}

    def tags(files):
        spec = {"class": "DistributeFilesDataset", "get_sub_epoch_dataset": sub_dataset, "partition_epoch": 3}
        with open_dataset({**spec, "files": files, "seq_ordering": "random"}) as dataset:
            return [[seq.tag for seq in dataset.epoch(number)] for number in (1, 2, 3)]

    with global_config_ctx(Config({"file_cache_opts": {**options, "storage_options": {"s3": s3}}})):
        assert tags(remote) == tags(local)


def test_a_signed_url_is_sent_as_it_is(new_cache, web):
    new_cache().get_file(f"{web.base}/a%20b.bin?sig=a%2Fb%7E%3A")
    assert web.last_request[0] == "/a%20b.bin?sig=a%2Fb%7E%3A"
    new_cache().get_file(f"{web.base}/a b.bin")
    assert web.last_request[0] == "/a%20b.bin"


def test_a_proxy_is_used_and_client_options_add_to_the_defaults(new_cache, web, monkeypatch):
    """The server is its own proxy, which shows in that it is asked for the whole URL."""
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", web.base)
    web.files = {f"{web.base}/c.bin": b"c"}
    cache = new_cache(storage_options={"http": {"client_kwargs": {"headers": {"X-Own": "1"}}}})
    assert Path(cache.get_file(f"{web.base}/c.bin")).read_bytes() == b"c"
    assert (web.last_request[1]["X-Own"], web.last_request[1]["Accept-Encoding"]) == ("1", "identity")
