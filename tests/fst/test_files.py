import gzip
import json
import math
import struct

import kaldifst
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from returnn_core import UserError
from returnn_core_fst import Fst
from support import ROOT, recordings

FILES = ROOT / "tests" / "conformance" / "datasets-2" / "fst"
MACHINES = json.loads((FILES / "expected.json").read_text())
CASES = [(machine, file) for machine in MACHINES for file in MACHINES[machine]["files"]]
BINARY = [file for _, file in CASES if file.endswith(".fst")]


def options_of(machine):
    expected = MACHINES[machine]
    tables = {key: FILES / expected[key] for key in ("input_symbols", "output_symbols") if key in expected}
    return {**tables, "acceptor": expected.get("acceptor", False)}


def assert_recorded(fst, machine):
    expected = MACHINES[machine]
    assert (fst.start, fst.num_states) == (expected["start"], expected["num_states"])
    finals = [expected["final"].get(str(state), math.inf) for state in range(fst.num_states)]
    assert fst.final_weights(torch.arange(fst.num_states)).tolist() == finals
    states, inputs, next_states, outputs, weights = map(list, zip(*expected["transitions"], strict=True))
    step = fst.transition(torch.tensor(states, dtype=torch.int32), torch.tensor(inputs, dtype=torch.int32))
    assert [part.tolist() for part in step] == [next_states, outputs, list(map(float, weights))]


def assert_as_kaldifst(fst, reference):
    assert fst.start == reference.start
    arcs = {
        state: [(a.ilabel, a.nextstate, a.olabel, a.weight.value) for a in kaldifst.ArcIterator(reference, state)]
        for state in kaldifst.StateIterator(reference)
    }
    assert fst.num_states == len(arcs)
    assert fst.final_weights(list(arcs)).tolist() == [reference.final(state).value for state in arcs]
    labels = sorted({arc[0] for leaving in arcs.values() for arc in leaving} - {0} | {1})
    states, outputs, weights = (part.tolist() for part in fst.transition_all(list(arcs), labels))
    for state, leaving in arcs.items():
        first = {arc[0]: arc[1:] for arc in reversed(leaving)}
        found = list(zip(states[state], outputs[state], weights[state], strict=True))
        assert found == [first.get(label, (-1, -1, -math.inf)) for label in labels]


@pytest.mark.parametrize(("machine", "file"), CASES)
def test_answers_as_openfst(machine, file):
    assert_recorded(Fst.read(FILES / file, **options_of(machine)), machine)


@pytest.mark.parametrize("suffix", ["fst", "txt"])
@pytest.mark.parametrize("name", ["g", "hcl", "patterns"])
def test_real_files_read_as_in_kaldifst(name, suffix):
    folder = recordings("fst")
    assert_as_kaldifst(Fst.read(folder / f"{name}.{suffix}"), kaldifst.StdFst.read(str(folder / f"{name}.fst")))


STATES, LABELS = st.integers(0, 5), st.sampled_from([0, 1, 2, 3, 70000, 2**31 - 1])
WEIGHTS = st.sampled_from(["", "0.25", "-3", "1e-3", "Infinity"])
LINES = st.tuples(STATES, STATES, LABELS, LABELS, WEIGHTS) | st.tuples(STATES, WEIGHTS)


@given(st.lists(LINES, min_size=1, max_size=25), st.sampled_from(["vector", "const"]))
def test_any_automaton_reads_as_in_kaldifst(tmp_path_factory, lines, fst_type):
    folder = tmp_path_factory.getbasetemp()
    text = "".join(" ".join(map(str, line)).strip() + "\n" for line in lines)
    reference = kaldifst.compile(text, keep_state_numbering=True)
    (kaldifst.StdConstFst(reference) if fst_type == "const" else reference).write(str(folder / "any.fst"))
    (folder / "any.txt").write_text(text)
    assert_as_kaldifst(Fst.read(folder / "any.fst"), reference)
    assert_as_kaldifst(Fst.read(folder / "any.txt"), reference)


def test_tables_come_from_the_file_unless_given(tmp_path):
    assert Fst.read(FILES / "lexicon.fst").input_symbols is None
    assert Fst.read(FILES / "lexicon.symbols.fst").output_symbols["mat"] == 55
    (tmp_path / "other.syms").write_text("Matte 55\n")
    assert Fst.read(FILES / "lexicon.symbols.fst", output_symbols=tmp_path / "other.syms").words([0, 55]) == ["Matte"]


def test_a_vector_file_need_not_count_its_states(tmp_path):
    content = bytearray((FILES / "lexicon.fst").read_bytes())
    struct.pack_into("<q", content, 50, -1)
    (tmp_path / "piped.fst.gz").write_bytes(gzip.compress(content))
    assert_recorded(Fst.read(tmp_path / "piped.fst.gz"), "lexicon")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    for name in ("lexicon.txt", "letters.syms", "words.syms"):
        text = "\n" + (FILES / name).read_text().replace("\n", " \n\n").replace("\t", "  ")
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    tables = {"input_symbols": tmp_path / "letters.syms", "output_symbols": tmp_path / "words.syms"}
    assert_recorded(Fst.read(tmp_path / "lexicon.txt", **tables), "lexicon")


def test_a_wide_space_is_a_symbol(tmp_path):
    (tmp_path / "syms").write_text("\u3000 7\n", "utf-8")
    (tmp_path / "text").write_text("0 1 \u3000 0.5\n", "utf-8")
    fst = Fst.read(tmp_path / "text", input_symbols=tmp_path / "syms", acceptor=True)
    assert [part.item() for part in fst.transition([0], [7])] == [1, 7, 0.5]
    assert fst.words([7]) == ["\u3000"]


def test_huge_state_numbers_take_no_memory(tmp_path):
    (tmp_path / "text").write_text("2147483647 2147483646 2147483647 1\n2147483646 2.5\n")
    fst = Fst.read(tmp_path / "text")
    assert fst.num_states == 2**31
    assert fst.final_weights(fst.transition([fst.start], [2**31 - 1]).states).tolist() == [2.5]


@pytest.mark.parametrize(
    ("text", "acceptor", "message"),
    [
        ("0 1 2 3\n0 1 2\n", False, "line 2: there are 3 fields.*acceptor=True"),
        ("0 1 2 0.5\n", False, "line 1: the label is '0.5'.*acceptor=True"),
        ("0 1 2 3 0.5\n", True, "line 1: there are 5 fields.*without acceptor"),
        ("0 1 a b\n", False, "line 1: the label is 'a'.*input_symbols"),
        ("0 -1 2 3\n", False, "line 1: the state is '-1'"),
        ("0 1 2 4294967296\n", False, "line 1: the label is '4294967296'"),
        ("0 1 2 3 1,5\n", False, "line 1: the weight is '1,5'"),
        ("0 nan\n", False, "line 1: the weight is 'nan'"),
        ("0 1e39\n", False, "line 1: the weight is '1e39'"),
        ("\n", False, "is empty"),
    ],
)
def test_bad_text_is_named(tmp_path, text, acceptor, message):
    (tmp_path / "bad.txt").write_text(text)
    with pytest.raises(UserError, match=f"bad.txt.*{message}"):
        Fst.read(tmp_path / "bad.txt", acceptor=acceptor)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a 1\nb\n", "syms, line 2: 'b' is not a symbol and its number"),
        ("1 a\n", "syms, line 1: the label is 'a'"),
        ("a 1\na 2\n", "syms, line 2: 'a' has the number 1 already"),
        ("b 1\n", "lexicon.txt, line 1: 'a' is not in the symbol table"),
    ],
)
def test_bad_tables_are_named(tmp_path, table, message):
    (tmp_path / "syms").write_text(table)
    with pytest.raises(UserError, match=message):
        Fst.read(FILES / "lexicon.txt", input_symbols=tmp_path / "syms")


@pytest.mark.parametrize("file", BINARY)
def test_every_cut_is_an_error(tmp_path, file):
    content = (FILES / file).read_bytes()
    for size in range(len(content)):
        (tmp_path / "cut.fst").write_bytes(content[:size])
        with pytest.raises(UserError, match=r"cut\.fst"):
            Fst.read(tmp_path / "cut.fst")


@pytest.mark.parametrize(
    ("file", "offset", "value", "message"),
    [
        ("lexicon.fst", 0, b"\x7e\xb2\xfd\xd6", "byte 0: this is neither text nor a little-endian"),
        ("lexicon.fst", 8, b"arcs64", "the FST type is 'arcs64'.*fstconvert"),
        ("lexicon.fst", 18, b"lattice4", "the arc type is 'lattice4'"),
        ("lexicon.fst", 42, struct.pack("<q", 8), "the start is state 8"),
        ("lexicon.fst", 50, struct.pack("<q", 2**60), "byte 370: the file ends after 8 of"),
        ("lexicon.fst", 50, struct.pack("<q", 7), "bytes follow the last state"),
        ("lexicon.fst", 70, struct.pack("<q", 2**58), "byte 78: .* needed for a state's arcs"),
        ("lexicon.fst", 86, struct.pack("<f", math.nan), "state 0: an arc's weight is NaN"),
        ("lexicon.fst", 90, struct.pack("<i", 8), "state 0: an arc leads to a state that does not exist"),
        ("lexicon.aligned.fst", 104, struct.pack("<I", 0), "state 1: its arcs do not follow"),
    ],
)
def test_altered_files_are_named(tmp_path, file, offset, value, message):
    content = bytearray((FILES / file).read_bytes())
    content[offset : offset + len(value)] = value
    (tmp_path / file).write_bytes(content)
    with pytest.raises(UserError, match=f"{file}.*{message}"):
        Fst.read(tmp_path / file)


@given(st.sampled_from(CASES), st.integers(0, 10_000), st.binary(min_size=1, max_size=8))
def test_any_damage_gives_an_error_or_a_sound_automaton(tmp_path_factory, case, position, junk):
    machine, file = case
    content = bytearray((FILES / file).read_bytes())
    position %= len(content)
    content[position : position + len(junk)] = junk
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content)
    try:
        fst = Fst.read(path, **options_of(machine))
    except UserError as error:
        assert str(path) in str(error)
    else:
        step = fst.transition_all(torch.arange(min(fst.num_states, 10)), torch.arange(8))
        assert (step.states < fst.num_states).all()
        assert not step.weights.isnan().any()
