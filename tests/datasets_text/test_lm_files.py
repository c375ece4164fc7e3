import gzip
import os
import pickle
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_text.helpers import lm, texts
from returnn_core import UserError, open_dataset
from returnn_core_datasets_audio.commands.bliss_to_ogg_zip import main as bliss_to_ogg_zip
from returnn_core_datasets_hdf import HDFDatasetWriter
from returnn_core_datasets_text import lines as lines_module

CLEAN = "ccc\n\nbb\né\na b\u2028c\na\n"
SORTED = [("line-4", "a"), ("line-1", "bb"), ("line-2", "é"), ("line-0", "ccc"), ("line-3", "a b\u2028c")]
BLISS = """<?xml version="1.0" encoding="{}"?>
<corpus name="c"><subcorpus><recording>
  <segment><orth>  café
     &amp; <![CDATA[<b>]]> </orth><orth>second</orth></segment>
  <segment><orth/></segment>
</recording></subcorpus><recording><segment><speaker/><orth>b</orth></segment></recording></corpus>
"""


@pytest.mark.parametrize("name", ["corpus.txt", "corpus.txt.gz"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.removesuffix("\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\ufeff\n" + CLEAN.replace("bb", "\ufeffbb"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["clean", "no-last-newline", "windows", "joined", "old-mac", "utf-16"],
)
def test_files_as_people_save_them_give_the_same_texts_tags_and_order(write, name, content):
    assert texts(lm(write(name, content), seq_ordering="sorted")) == SORTED


def test_only_gzipped_lines_are_stripped_before_they_are_counted(write):
    content = "  a  \n \nbb\n"
    assert texts(lm(write("c.txt", content), seq_ordering="sorted")) == [
        ("line-1", ""),
        ("line-2", "bb"),
        ("line-0", "a"),
    ]
    assert texts(lm(write("c.gz", content), seq_ordering="sorted")) == [("line-0", "a"), ("line-1", "bb")]


@given(
    lines=st.lists(st.text("aé \t\uff01\x0c", max_size=5), max_size=12),
    end=st.sampled_from(["\n", "\r\n"]),
    packed=st.booleans(),
    skip=st.booleans(),
    block_bytes=st.integers(1, 30),
)
def test_lines_are_found_wherever_blocks_end(write, lines, end, packed, skip, block_bytes):
    path = write("any.gz" if packed else "any.txt", "".join(line + end for line in ["first", *lines]))
    stored = [line.encode().strip() if packed else line.encode() for line in ["first", *lines]]
    kept = [(number, line) for number, line in enumerate(stored, 1) if line or not skip]
    with mock.patch.object(lines_module, "_BLOCK_BYTES", block_bytes):
        found = lines_module.open_lines(path, skip)
    assert found.read(list(range(len(found)))) == [line for _, line in kept]
    assert [found.place(index) for index in range(len(found))] == [f"{path}, line {number}" for number, _ in kept]


def test_files_are_numbered_through_and_can_come_from_a_function(write):
    files = [write("1.txt", "a\nb\n"), write("empty.txt", ""), Path(write("2.gz", "c\n"))]
    assert texts(lm(lambda: files, tag_prefix="", seq_ordering="reverse")) == [("2", "c"), ("1", "b"), ("0", "a")]


def test_tags_come_from_one_list_or_one_for_each_file(write):
    files = [write("1.txt", "a\n\nb\n"), write("2.txt", "c\n")]
    lists = [write("1.list", "\ufeffx\r\ny\r\n"), write("2.pkl", pickle.dumps(["z"]))]
    expected = [("x", "a"), ("y", "b"), ("z", "c")]
    assert texts(lm(files, seq_list_file=lists)) == texts(lm(files, seq_list_file=write("all", "x\ny\nz"))) == expected
    with pytest.raises(UserError, match=r"2\.pkl lists 1 tags, but .*1\.txt has 2"):
        open_dataset(lm(files, seq_list_file=lists[::-1]))
    with pytest.raises(UserError, match="names 4 lists for 2 files"):
        open_dataset(lm(files, seq_list_file=lists * 2))


def test_lookup_by_tag_and_pickling(write):
    with open_dataset(lm(write("c.txt", "a\nb\nc\n"))) as dataset:
        for copy in (pickle.loads(pickle.dumps(dataset)), open_dataset(pickle.loads(pickle.dumps(dataset.source)))):
            assert [seq.data["data"].tolist() for seq in copy.epoch(1, seq_list=["line-2", "line-0"])] == [[99], [97]]


def test_the_cache_manager_supplies_the_file(write, monkeypatch):
    program = write("cf", f"#!/bin/sh\necho {write('copy.txt', 'local')}\n")
    os.chmod(program, 0o755)
    monkeypatch.setenv("PATH", os.path.dirname(program), prepend=os.pathsep)
    assert texts(lm(write("far.txt", "afar!"), use_cache_manager=True)) == [("line-0", "local")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.xml", BLISS.format("utf-8")),
        ("c.corpus.gz", "\ufeff\r\n" + BLISS.format("utf-8").replace("\n", "\r\n")),
        ("latin", BLISS.format("ISO-8859-1").encode("latin-1")),
        ("wide", BLISS.format("utf-16").encode("utf-16")),
        ("bare", "<!-- no declaration -->" + BLISS.partition("\n")[2]),
    ],
    ids=lambda value: value[:8],
)
def test_bliss_gives_one_sequence_per_segment(write, name, content):
    assert texts(lm(write(name, content))) == [("line-0", "café & <b>"), ("line-1", ""), ("line-2", "b")]


def test_text_that_starts_with_a_bracket_is_not_xml(write):
    assert texts(lm(write("c.txt", "<s> a </s>\n"))) == [("line-0", "<s> a </s>")]


def test_included_files_are_read_in_their_place(write):
    write("b.xml.gz", "<corpus><segment><orth>c</orth></segment></corpus>")
    segment = "<segment><orth>a <optional>b</optional></orth></segment>"
    path = write("c.xml", f"<corpus>{segment}<include file='b.xml.gz'/>{segment}</corpus>")
    assert [text for _, text in texts(lm(path))] == ["a b", "c", "a b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.xml", "\n<corpus>\n<segment><orth>a", "line 3: no element found"),
        ("c.xml", "<corpus><include file='c.xml'/></corpus>", "Does the file include itself"),
        ("c.xml", "<corpus>\n<include file='gone.xml'/></corpus>", "line 2: The file .*gone.xml does not exist"),
        ("c.xml", "<lexicon/>", "the root element is <lexicon>"),
        ("c.xml", "<!DOCTYPE corpus [<!ENTITY big 'text'>]><corpus/>", "the entity 'big' is not supported"),
        ("c.xml", "<corpus>" + "<subcorpus>" * 1000, "nested more than 100 deep"),
        ("c.txt", "\n\n", "Check the files"),
        ("c.txt", gzip.compress(b"a\n", mtime=0), "not UTF-8"),
        ("c.txt", "a\nb\n".encode("utf-16-le"), "not UTF-8"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_faulty_corpus_is_refused_at_the_start(write, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        open_dataset(lm(write(name, content)))


def test_a_cut_gzip_file_and_an_endless_line_are_refused(tmp_path):
    path = tmp_path / "c.gz"
    path.write_bytes(gzip.compress(b"line\n" * 100_000)[:-20])
    with pytest.raises(UserError, match=r"Cannot read .*c\.gz"):
        open_dataset(lm(path))
    path.write_bytes(gzip.compress(b"first\n") + gzip.compress(b"a" * (1 << 20)) * 4096)
    with pytest.raises(UserError, match="line 2: the line reaches the limit"):
        open_dataset(lm(path))


def test_a_line_that_is_not_utf8_is_named_and_can_be_skipped(write):
    path = write("c.txt", b"a\n\ncaf\xe9\nb\n")
    with pytest.raises(UserError, match=r"c\.txt, line 3 \('line-1'\): not UTF-8"):
        texts(lm(path))
    assert texts(lm(path, skip_bad_seqs=1)) == [("line-0", "a"), ("line-2", "b")]


def test_a_file_that_changes_under_the_run_is_noticed(write):
    with open_dataset(lm(write("c.txt", "a\nb\n"))) as dataset:
        write("c.txt", "new\na\nb\n")
        with pytest.raises(UserError, match=r"c\.txt has changed"):
            list(dataset.epoch(1))


def test_a_dump_stores_the_text_as_classes(write, tmp_path):
    with HDFDatasetWriter(tmp_path / "lm.hdf") as writer:
        writer.dump_from_dataset(lm(write("c.txt", "ab\n")))
    with open_dataset(tmp_path / "lm.hdf") as dump:
        assert [{key: ids.tolist() for key, ids in seq.data.items()} for seq in dump.epoch(1)] == [
            {"classes": [97, 98]}
        ]


def test_the_converter_to_archives_reads_the_same_texts_from_bliss(write, tmp_path, caplog):
    orths = ["<orth> a <noise>b</noise>\n c&amp;d </orth><orth>second</orth>", "<orth/>", ""]
    segments = "".join(f"<segment start='0' end='1'>{orth}</segment>" for orth in orths)
    path = write(
        "c.xml", f"<corpus name='c'><subcorpus name='s'><recording name='r'>{segments}</recording></subcorpus></corpus>"
    )
    bliss_to_ogg_zip([str(path), "--output", str(tmp_path / "c.zip"), "--no_ogg"])
    with open_dataset({"class": "OggZipDataset", "path": tmp_path / "c.zip", "audio": None, "targets": None}) as packed:
        assert [str(seq.data["raw"]) for seq in packed.epoch(1)] == ["a b c&d", "", ""]
    assert [text for _, text in texts(lm(path))] == ["a b c&d", "", ""]
    assert caplog.text.count("no <orth>") == 2
