import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_rasr.helpers import FILES, LABELING
from returnn_core import BadSequenceError, UserError
from returnn_core_datasets_rasr import AllophoneLabeling

ALLOPHONES = ["a.b{#+é}@i", "si{#+#}@i@f", "é{a.b-si+#}"]
SAVED = st.tuples(st.sampled_from(["\n", "\r\n", " \r"]), st.sampled_from(["utf-8", "utf-8-sig"]), st.booleans())


def save(path, lines, style=("\n", "utf-8", False)):
    line_end, encoding, zipped = style
    content = "".join(line + line_end for line in lines).encode(encoding)
    path = path.with_suffix(".gz") if zipped else path
    path.write_bytes(gzip.compress(content) if zipped else content)
    return path


def with_noise(lines):
    return [line for wanted in lines for line in ("# A comment", "", wanted)]


@given(st.dictionaries(st.tuples(st.integers(0, 2), st.integers(0, 15)), st.integers(0, 40_000)), SAVED)
def test_state_tying(tmp_path, tying, style):
    tying = {(1, 0): 5} | tying
    lines = [f"{ALLOPHONES[allophone]}.{state}\t{label}" for (allophone, state), label in tying.items()]
    labeling = AllophoneLabeling(
        "si",
        save(tmp_path / "allophones", with_noise(ALLOPHONES), style),
        state_tying_file=save(tmp_path / "tying", with_noise(lines), style),
    )
    emissions = np.array([allophone + (state << 26) for allophone, state in tying], np.uint32)
    assert labeling.classes(emissions).tolist() == list(tying.values())
    assert labeling.num_labels == max(tying.values()) + 1
    assert labeling.allophones == ALLOPHONES


def test_joined_files_read_like_one(tmp_path):
    for name, lines in {"allophones": ALLOPHONES, "phonemes": ["si", "é", "a.b"]}.items():
        (tmp_path / name).write_bytes(b"".join(f"{line}\r\n".encode("utf-8-sig") for line in lines) + b"\x1a")
    labeling = AllophoneLabeling("si", tmp_path / "allophones", tmp_path / "phonemes")
    assert (labeling.classes(np.arange(3)).tolist(), labeling.num_labels) == ([2, 0, 1], 3)


@given(st.permutations(["a.b", "si", "é", "unused"]), SAVED)
def test_phonemes(tmp_path, phonemes, style):
    phoneme_file = save(tmp_path / "phonemes", [*phonemes, ""], style)
    labeling = AllophoneLabeling("si", save(tmp_path / "allophones", ALLOPHONES), phoneme_file)
    assert [labeling.get_label_idx(index, 15) for index in range(3)] == [phonemes.index(p) for p in ("a.b", "si", "é")]
    assert (labeling.num_labels, labeling.phonemes) == (4, phonemes)


def test_members_have_returnns_values_and_the_tying_wins():
    out = io.StringIO()
    labeling = AllophoneLabeling(**LABELING, phoneme_file=FILES / "phonemes", verbose_out=out)
    assert (labeling.num_labels, labeling.sil_allo_state_id, labeling.sil_label_idx) == (127, 2, 76)
    assert (labeling.num_allo_states, labeling.phonemes) == (3, ["b", "[SILENCE]", "aa", "k", "iy"])
    assert labeling.get_label_idx_by_allo_state_idx(1 + (2 << 26)) == labeling.state_tying["k{aa+aa}@f.2"]
    assert "51 allophones, 127 classes" in out.getvalue()


@pytest.mark.parametrize(
    ("emission", "message"),
    [
        (2 + (1 << 26), r"tying-small gives no class to \[SILENCE\]\{#\+#\}@i@f\.1"),
        (9 << 26, r"gives no class to k\{aa\+iy\}@i\.9"),
        (51, "no allophone 51, as .*allophones has 51"),
    ],
)
def test_an_emission_without_a_class(emission, message):
    with pytest.raises(BadSequenceError, match=message):
        AllophoneLabeling(**LABELING).classes(np.array([0, emission], np.uint32))


@pytest.mark.parametrize(
    ("option", "lines", "message"),
    [
        ("allophone_file", ["si{#+#}@i@f", "a{#+#}.0 3"], "bad, line 2: .* is not an allophone"),
        ("allophone_file", ["sil{#+#}@i@f"], "lacks the allophone si.* there are 'sil'"),
        ("state_tying_file", ["", "si{#+#}@i@f 3"], "bad, line 2: cannot read"),
        ("state_tying_file", ["si{#+#}@i@f.0 -1"], "line 1: cannot read"),
        ("state_tying_file", ["si{#+#}@i@f.16 1"], "state below 16"),
        ("state_tying_file", ["a{#+#}.0 1", "a{#+#}.0 2"], "line 2: .* but has 1"),
        ("state_tying_file", [], "bad gives no class to si"),
        ("phoneme_file", ["a"], "bad gives no class to si"),
        ("phoneme_file", ["a", "", "si"], "line 2 is blank"),
        ("phoneme_file", ["si", "si"], "line 2: 'si' is on line 1 too"),
        ("phoneme_file", [], "bad is empty"),
    ],
)
def test_wrong_files(tmp_path, option, lines, message):
    files = {"allophone_file": save(tmp_path / "a", ALLOPHONES), "phoneme_file": save(tmp_path / "p", ["si"])}
    with pytest.raises(UserError, match=message):
        AllophoneLabeling("si", **files | {option: save(tmp_path / "bad", lines)})
