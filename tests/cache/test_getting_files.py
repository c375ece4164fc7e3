import errno
import fcntl
import json
import os
import resource
import stat
import threading
from pathlib import Path

import pytest

from cache.helpers import before_each_block, copies, entries, info_file, use
from returnn_core import CachedFile, Config, Stream, UserError, open_dataset
from returnn_core.kit import global_config_ctx
from returnn_core_cache import FileCache, get_instance


@pytest.mark.parametrize("size", [0, 1, (8 << 20) + 5])
def test_a_file_is_copied_once_and_keeps_its_base_name(new_cache, source, size):
    cache, file = new_cache(), source(size=size)
    copy = use(cache, file)
    assert copy.name == "a.bin" and copy.is_relative_to(cache.cache_directory)
    written = copy.stat().st_mtime_ns
    assert use(new_cache(), file) == copy and copy.stat().st_mtime_ns == written


def test_nothing_is_made_before_a_file_is_wanted_and_no_thread_ever(new_cache, source):
    threads = set(threading.enumerate())
    cache = new_cache()
    assert not os.path.exists(cache.cache_directory)
    use(cache, source())
    assert set(threading.enumerate()) <= threads


def test_spellings_of_one_source_share_a_copy_and_equal_names_do_not(new_cache, source, tmp_path, monkeypatch):
    cache, file, namesake = new_cache(), source("x/a.bin"), source("y/a.bin")
    (tmp_path / "link.zip").symlink_to(file)
    (tmp_path / "folder").symlink_to(file.parent)
    monkeypatch.chdir(file.parent)
    copy = use(cache, file)
    assert use(cache, "a.bin") == use(cache, "../x/a.bin") == use(cache, tmp_path / "folder/a.bin") == copy
    linked = use(cache, tmp_path / "link.zip")
    assert linked.name == "link.zip" and linked.samefile(copy)
    assert use(cache, namesake) != copy and len(entries(cache)) == 2


@pytest.mark.parametrize("name", ["n" * 255, "/".join(["d" * 200] * 15), "info.json", "größe $HOME?*.hdf"])
def test_any_name_survives(new_cache, source, name):
    cache, file = new_cache(), source(name)
    assert use(cache, file).name == file.name and copies(cache) == [file.name]


@pytest.mark.parametrize("shift", [-(10**12), 1])
def test_a_replaced_source_of_equal_size_is_copied_anew_and_readers_keep_theirs(new_cache, source, shift):
    cache, file = new_cache(), source()
    old_content, modified = file.read_bytes(), file.stat().st_mtime_ns
    old = Path(cache.get_file(file))
    file.write_bytes(b"n" * 1000)
    os.utime(file, ns=(modified + shift,) * 2)
    assert use(cache, file) != old and old.read_bytes() == old_content


def test_an_outdated_version_goes_when_nobody_reads_it(new_cache, source):
    cache = new_cache()
    old = use(cache, source(size=10))
    use(cache, source(size=11))
    assert not old.exists()


def test_a_source_that_changes_during_the_copy_is_copied_again(new_cache, source, monkeypatch):
    cache, file = new_cache(), source()

    def replace(block):
        if block == 2:
            file.write_bytes(b"n" * 1000)
            os.utime(file, (5, 5))

    before_each_block(monkeypatch, replace)
    assert Path(cache.get_file(file)).read_bytes() == b"n" * 1000 and len(entries(cache)) == 1


def test_a_source_that_never_settles_is_an_error(new_cache, source, monkeypatch):
    cache, file = new_cache(), source()
    before_each_block(monkeypatch, lambda block: os.utime(file, (block, block)))
    with pytest.raises(UserError, match=r"a\.bin: it changed while"):
        cache.get_file(file)
    assert entries(cache) == []


DAMAGE = {
    "empty metadata": lambda copy: info_file(copy).write_text(""),
    "garbled metadata": lambda copy: info_file(copy).write_bytes(b"\xff\x00{"),
    "metadata of another shape": lambda copy: info_file(copy).write_text('{"name": 3}'),
    "metadata nested deeply": lambda copy: info_file(copy).write_text("[" * 50000),
    "no metadata": lambda copy: info_file(copy).unlink(),
    "no copy": lambda copy: copy.unlink(),
    "cut copy": lambda copy: copy.write_bytes(b"a"),
    "left-over temporary": lambda copy: (info_file(copy).unlink(), copy.rename(copy.parent.parent / "partial-1")),
    "unsynced at a restart": lambda copy: (
        copy.write_bytes(bytes(1000)),
        info_file(copy).write_text(json.dumps(json.loads(info_file(copy).read_text()) | {"boot": "earlier"})),
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_and_gets_repaired(new_cache, source, damage):
    cache, file = new_cache(), source()
    copy = use(cache, file)
    DAMAGE[damage](copy)
    assert use(cache, file) == copy
    assert sorted(path.name for path in copy.parent.parent.iterdir()) == ["data", "info.json"]


def test_checksums_find_altered_bytes(new_cache, source, caplog):
    cache, file = new_cache(verify_checksums=True), source()
    unchecked = Path(new_cache().get_file(file))
    copy = use(cache, file)
    copy.write_bytes(b"x" * 1000)
    assert use(cache, file) == copy and "fails its checksum" in caplog.text
    assert unchecked.read_bytes() == file.read_bytes()


def test_an_unreachable_source_is_tried_with_growing_pauses(new_cache, source, monkeypatch):
    cache, file, pauses = new_cache(num_tries=5, retry_pause_seconds=1), source(), []
    away = file.rename(file.with_name("away"))

    def pause(_event, seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            away.rename(file)

    monkeypatch.setattr(threading.Event, "wait", pause)
    assert use(cache, file) != file and pauses == [1, 2, 4]


def test_a_read_error_in_mid_copy_is_retried(new_cache, source, monkeypatch):
    def fail_once(block):
        if block == 2:
            raise OSError(errno.ESTALE, "Stale file handle")

    before_each_block(monkeypatch, fail_once)
    cache = new_cache()
    use(cache, source())
    assert copies(cache) == ["a.bin"]


def test_an_unchecked_copy_is_served_only_if_allowed(new_cache, source, caplog):
    file = source()
    copy = use(new_cache(), file)
    file.unlink()
    with pytest.raises(UserError, match=r"a\.bin does not exist"):
        new_cache().get_file(file)
    lenient = new_cache(allow_unchecked=True)
    assert lenient.get_file(file) == str(copy) and "may be out of date" in caplog.text
    assert lenient.size(CachedFile(str(file))) == 1000
    with pytest.raises(UserError, match="does not exist"):
        lenient.get_file(file.with_name("never-seen"))


@pytest.mark.parametrize(("filename", "message"), [(".", "directory"), (["a"], "one path or URL"), ("", "one path")])
def test_only_files_can_be_cached(new_cache, filename, message):
    with pytest.raises(UserError, match=message):
        new_cache().get_file(filename)


def refuse(number):
    def call(*_):
        raise OSError(number, os.strerror(number))

    return call


@pytest.mark.parametrize("call", ["posix_fallocate", "sendfile"])
def test_file_systems_without_a_fast_call_still_get_copies(new_cache, source, monkeypatch, call):
    monkeypatch.setattr(os, call, refuse(errno.EINVAL))
    cache = new_cache()
    use(cache, source())
    assert copies(cache) == ["a.bin"]


def test_space_is_reserved_first_and_nothing_shows_before_the_end(new_cache, source, monkeypatch):
    cache, seen = new_cache(), []
    before_each_block(
        monkeypatch, lambda _: seen.append((next(entries(cache)[0].glob("partial-*")).stat().st_size, copies(cache)))
    )
    use(cache, source())
    assert seen == [(1000, [])] * 2


def test_an_unusable_cache_gives_the_source(new_cache, source, monkeypatch, caplog):
    file = source()
    assert use(new_cache(cache_directory=f"{file}/below"), file) == file and "Not a directory" in caplog.text
    monkeypatch.setattr(fcntl, "fcntl", refuse(errno.ENOLCK))
    assert use(new_cache(), file) == file and "No locks available" in caplog.text
    with pytest.raises(UserError, match="Choose another cache_directory"):
        new_cache(strict=True).get_file(file)


def test_the_default_directory_is_private_to_the_user(source, tmp_path, monkeypatch):
    monkeypatch.setenv("USER", "someone")
    folder = use(FileCache(), source()).parents[2]
    assert folder == tmp_path / f"tmp/someone/returnn/file_cache/returnn-core-v1-{os.getuid()}"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_thousands_of_files_need_few_descriptors(new_cache, source):
    cache, files = new_cache(max_size="1MB"), [source(f"{i}", 1) for i in range(400)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    before = len(os.listdir("/proc/self/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (before + 100, limits[1]))
    try:
        paths = [cache.get_file(file) for file in files]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    new_cache(cleanup_files_always_older_than_days=0, max_size=1).cleanup()
    assert len(copies(cache)) == 400
    cache.release_files(paths)
    assert len(os.listdir("/proc/self/fd")) <= before


def test_markers_in_an_object_are_replaced_and_released_on_failure(new_cache, source):
    cache, a, b = new_cache(), source("a"), source("b")
    resolved, paths = cache.handle_cached_files_in_config({"x": [CachedFile(str(a)), (1, CachedFile(str(b)))], 2: "y"})
    assert resolved == {"x": [paths[0], (1, paths[1])], 2: "y"} and copies(cache) == ["a", "b"]
    cache.release_files(paths)
    with pytest.raises(UserError, match="does not exist"):
        cache.handle_cached_files_in_config([CachedFile(str(a)), CachedFile(f"{a}.missing")])
    assert new_cache(max_size=1).cleanup().freed == 2000


class OneFile:
    def __init__(self, where):
        self.path, self.streams = where["deep"][0], {"data": Stream("int32")}

    def __len__(self):
        return 1

    def read(self, indices, epoch):
        return []


def test_a_dataset_holds_its_files_until_it_closes(options, new_cache, source):
    with global_config_ctx(Config({"file_cache_opts": options})):
        with open_dataset({"class": OneFile, "where": {"deep": (CachedFile(str(source())),)}}) as dataset:
            assert Path(dataset.source.path).is_relative_to(get_instance().cache_directory)
            assert new_cache(max_size=1).cleanup().removed == 0
        assert new_cache(max_size=1).cleanup().removed == 1


def test_holding_ahead_gives_up_when_told_or_without_room(new_cache, source, monkeypatch, caplog):
    cache, stop = new_cache(max_size=1500, strict=True), threading.Event()
    a, b = (CachedFile(str(source(name))) for name in "ab")
    with cache.hold_ahead(a, stop) as first, cache.hold_ahead(b, stop) as second:
        assert first.endswith("/data/a") and second is None
    blocks = before_each_block(monkeypatch, lambda _: stop.set())
    with cache.hold_ahead(CachedFile(str(source("c"))), stop) as third:
        assert third is None and len(blocks) == 1 and entries(cache) == []
    assert "WARNING" not in caplog.text
