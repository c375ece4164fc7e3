import errno
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from cache.helpers import age, before_each_block, copies, entries, info_file, scan_stamp, use
from returnn_core import UserError


@pytest.fixture
def disk(monkeypatch, options):
    """The cache lies on a disk of 10,000 bytes, of which `others` are taken."""
    state = SimpleNamespace(others=0)

    def usage(_):
        taken = sum(path.stat().st_size for path in Path(options["cache_directory"]).glob("*/*/data/*"))
        return SimpleNamespace(total=10000, free=10000 - state.others - taken)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    return state


def test_the_file_used_longest_ago_makes_room(new_cache, source):
    cache, files = new_cache(max_size=3000), {name: source(name) for name in "abcd"}
    for name in "abcad":
        use(cache, files[name])
    assert copies(cache) == ["a", "c", "d"]


def test_the_larger_file_goes_first_on_a_tie(new_cache, source):
    cache = new_cache(max_size=3000)
    for name, size in (("small", 900), ("large", 1100), ("tiny", 800)):
        os.utime(info_file(use(cache, source(name, size))), (2e9, 2e9))
    use(cache, source("new", 500))
    assert copies(cache) == ["new", "small", "tiny"]


def test_use_is_counted_and_a_released_file_can_go_at_once(new_cache, source):
    cache, other, a, b = new_cache(), new_cache(max_size=1000), source("a"), source("b")
    path = cache.get_file(a)
    cache.get_file(a)
    cache.release_files(path)
    assert use(other, b) == b and copies(cache) == ["a"]
    cache.release_files([path, str(b)])
    assert use(other, b) != b and copies(cache) == ["b"]


def test_no_age_evicts_a_file_in_use(new_cache, source):
    cache = new_cache()
    age(info_file(cache.get_file(source())), 1000)
    age(scan_stamp(cache), 1)
    assert cache.cleanup().removed == 0 and copies(cache) == ["a.bin"]


def test_files_in_use_are_protected_again_after_the_lock_file_is_deleted(new_cache, source):
    cache = new_cache()
    (Path(cache.get_file(source("a"))).parents[2] / "locks").unlink()
    cache.get_file(source("b"))
    assert new_cache(max_size=1).cleanup().removed == 0


def test_a_file_that_cannot_fit_is_read_from_its_source_and_evicts_nothing(new_cache, source, caplog):
    cache, large = new_cache(max_size=2500), source("large", 2000)
    cache.get_file(source("held"))
    use(cache, source("unused"))
    assert use(cache, large) == large and copies(cache) == ["held", "unused"] and len(entries(cache)) == 2
    assert "WARNING" in caplog.text and "Reading the source instead" in caplog.text
    with pytest.raises(UserError, match=r"needs 2\.0 kB, files in use take 1\.0 kB, max_size is 2\.5 kB"):
        new_cache(max_size=2500, strict=True).get_file(large)


def test_a_full_disk_evicts_young_files_only_as_far_as_needed(new_cache, source, disk):
    cache = new_cache()
    for name in "abc":
        use(cache, source(name))
    disk.others = 6500
    use(cache, source("d", 1500))
    assert copies(cache) == ["b", "c", "d"]
    huge = source("huge", 4000)
    assert use(cache, huge) == huge and copies(cache) == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("days", "others", "ratio", "need", "left"),
    [
        ((32, 30, 0.5), 0, 0.2, 0, "bc"),  # Only the "always" age applies while there is space.
        ((3, 2, 0.5), 5500, 0.2, 0, "bc"),  # Until the wanted share is free.
        ((3, 2, 0.5), 6900, 0.5, 0, "c"),  # But not below the "wanted" age.
        ((3, 2, 1.5), 6000, 0.0, 1400, "c"),  # Twice the need is wanted.
        ((0.3, 0.2, 0.1), 6000, 0.0, 1400, "bc"),  # The need itself takes files of any age.
    ],
)
def test_ages_and_free_space_decide_what_cleanup_removes(new_cache, source, disk, days, others, ratio, need, left):
    cache = new_cache(cleanup_disk_usage_wanted_free_ratio=ratio)
    for copy, old in zip([use(cache, source(name)) for name in "abc"], days, strict=True):
        age(info_file(copy), old)
    age(scan_stamp(cache), 1)
    disk.others = others
    assert cache.cleanup(need_at_least_free_space_size=need).freed == 1000 * (3 - len(left))
    assert copies(cache) == list(left)


def test_cleanup_fails_if_the_need_cannot_be_met(new_cache, disk):
    with pytest.raises(UserError, match=r"10\.0 kB free after cleaning the cache, not 20\.0 kB"):
        new_cache().cleanup(20000)


@pytest.mark.parametrize("days", [11 / 1440, -5])
def test_one_time_stamp_spares_other_processes_the_scan(new_cache, source, days):
    cache, a, b = new_cache(), source("a"), source("b")
    use(cache, b)
    age(info_file(use(cache, a)), 40)
    use(new_cache(), b)
    assert copies(cache) == ["a", "b"]
    age(scan_stamp(cache), days)
    use(new_cache(), b)
    assert copies(cache) == ["b"]


def test_hits_alone_enforce_the_limits(new_cache, source, disk):
    cache, files = new_cache(), [source(name) for name in "abc"]
    _, second, _ = [use(cache, file) for file in files]
    use(new_cache(max_size=2000), files[2])
    assert copies(cache) == ["b", "c"]
    age(info_file(second), 2)
    disk.others = 7000
    use(new_cache(cleanup_disk_usage_wanted_free_ratio=0.2), files[2])
    assert copies(cache) == ["c"]


def test_space_lost_during_the_copy_is_made_again(new_cache, source, disk, monkeypatch, caplog):
    cache = new_cache()
    use(cache, source("old"))

    def fill_disk(block):
        if block == 1:
            disk.others = 8500
            raise OSError(errno.ENOSPC, "No space left on device")

    before_each_block(monkeypatch, fill_disk)
    use(cache, source("new"))
    assert copies(cache) == ["new"] and "WARNING" not in caplog.text


def test_a_disk_that_stays_full_ends_after_a_few_tries(new_cache, source, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cache, file, tries = new_cache(num_tries=4), source(), before_each_block(monkeypatch, full)
    assert use(cache, file) == file and len(tries) == 4 and entries(cache) == []


def test_one_entry_that_cannot_be_removed_does_not_halt_upkeep(new_cache, source, monkeypatch, caplog):
    cache, real = new_cache(), shutil.rmtree
    stuck, garbled, _ = [use(cache, source(name)) for name in "abc"]
    info_file(garbled).write_text("{")

    def rmtree(path):
        if stuck.is_relative_to(path):
            raise OSError(errno.EIO, "Input/output error")
        real(path)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", rmtree)
        assert new_cache(max_size=1).cleanup().removed == 2
    assert copies(cache) == ["a"] and "cannot remove" in caplog.text


def test_only_the_caches_own_entries_are_deleted(new_cache, source, tmp_path):
    real = source("real/data/a")
    cache = new_cache(cache_directory=tmp_path / "sources")
    replaced, with_link = (use(cache, source(name)).parents[1] for name in ("a", "b"))
    foreign = replaced.parent / "notes.txt"
    foreign.write_text("mine")
    shutil.rmtree(replaced)
    replaced.symlink_to(real.parents[1])
    (with_link / "data" / "out").symlink_to(real.parent)
    for path in (real, foreign):
        age(path, 1000)
    assert new_cache(cache_directory=tmp_path / "sources", max_size=1).cleanup().removed == 2
    assert all(path.exists() for path in (real, foreign, tmp_path / "sources/a", tmp_path / "sources/b"))


def test_a_link_in_place_of_the_caches_folder_is_not_used(new_cache, source, tmp_path, caplog):
    cache, file = new_cache(), source()
    (tmp_path / "cache").mkdir()
    (tmp_path / f"cache/returnn-core-v1-{os.getuid()}").symlink_to(file.parent)
    assert use(cache, file) == file and os.listdir(file.parent) == ["a.bin"]
    assert "belongs to this user" in caplog.text
