import gzip
import pickle
import random

import pytest

from datasets_text.helpers import mutations
from returnn_core import UserError, open_dataset
from returnn_core.testing import check_dataset

VOCABULARIES = {"source": "a b </S> U é", "target": "x y </S> U", "pos": "N V </S> U", "case": "u l </S> U"}
FACTORS = {"class": "TranslationFactorsDataset", "source_factors": ["pos"], "target_factors": "case"}


@pytest.fixture
def spec(tmp_path):
    def spec(source="a b\n\né a b\nb\n", target="x\ny x\n\ny", **options):
        for name, words in VOCABULARIES.items():
            ids = {word: index for index, word in enumerate(words.split())}
            (tmp_path / f"{name}.vocab.pkl").write_bytes(pickle.dumps(ids))
        (tmp_path / "source.dev").write_bytes(source if isinstance(source, bytes) else source.encode())
        (tmp_path / "target.dev.gz").write_bytes(gzip.compress(target.encode()))
        return {"class": "TranslationDataset", "path": tmp_path, "file_postfix": "dev", **options}

    return spec


def contents(spec, epoch=1):
    with open_dataset(spec) as dataset:
        return [
            {key: " ".join(dataset.streams[key].labels[i] for i in ids) for key, ids in seq.data.items()}
            for seq in dataset.epoch(epoch)
        ]


def test_the_contract(spec):
    check_dataset(spec(seq_ordering="sorted"))
    check_dataset(spec("a|N\nb|V a|N\n\na|V\n", "x|u\n\ny|l\nx|l\n", **FACTORS))


def test_each_key_has_the_dim_of_its_own_vocabulary(spec):
    with open_dataset(spec()) as dataset:
        assert {key: stream.dim for key, stream in dataset.streams.items()} == {"data": 5, "classes": 4}


@pytest.mark.parametrize("seed", range(5))
def test_any_text_reads_back_however_it_was_saved(spec, seed):
    draw = random.Random(seed)
    sources, targets = ([draw.choices(words, k=draw.randrange(4)) for _ in range(9)] for words in ("abé", "xy"))
    source = "\ufeff" + "".join(" " + "\t ".join(words) + "\r\n" for words in sources)
    target = "".join(" ".join(words) + "\n" for words in targets)
    assert contents(spec(source, target, target_postfix=" </S>")) == [
        {"data": " ".join(words), "classes": " ".join([*others, "</S>"])}
        for words, others in zip(sources, targets, strict=True)
    ]


def test_factors_go_to_their_own_keys(spec):
    assert contents(spec("a|N b|Q\n", "x|u\n", source_postfix=" </S>", unknown_label={"pos": "U"}, **FACTORS)) == [
        {"data": "a b </S>", "pos": "N U </S>", "classes": "x", "case": "u"}
    ]


def test_a_search_needs_no_target_text(spec, tmp_path):
    search = spec("a\n", search_without_reference=True)
    (tmp_path / "target.dev.gz").unlink()
    assert contents(search) == [{"data": "a"}]
    assert open_dataset(search).vocabularies["classes"].labels == ["x", "y", "</S>", "U"]


def test_a_list_of_line_numbers_fixes_the_order(spec, write):
    fixed = spec(seq_list_file=write("order", "3\r\n0\r\n\r\n3\r\n2"), partition_epoch=2)
    with open_dataset(fixed, defaults={"seq_ordering": "sorted"}) as dataset:
        tags = [[seq.tag for seq in dataset.epoch(number)] for number in (1, 2)]
    assert tags == [["line-3", "line-0"], ["line-3", "line-2"]]
    with pytest.raises(UserError, match=r"'seq_ordering'.*seq_list_file fixes the order"):
        open_dataset(fixed | {"seq_ordering": "random"})
    with pytest.raises(UserError, match="order, line 2: found '4'"):
        open_dataset(spec(seq_list_file=write("order", "0\n4\n")))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("a\nq\n", {}, r"source\.dev, line 2: 'q' is not in .*source\.vocab\.pkl"),
        (b"a\n\xe9\n", {}, r"source\.dev, line 2: not UTF-8"),
        ("a\n", {}, r"source\.dev has 1 lines, but target\.dev\.gz has 2"),
        ("a|N\nb\n", FACTORS | {"target_factors": None}, r"source\.dev, line 2: 'b' has 1 factors"),
        ("a\nb\n", {"unknown_label": {"clases": "U"}}, "Did you mean 'classes'"),
        ("a\nb\n", {"file_postfix": "test"}, r"source\.test does not exist"),
    ],
)
def test_mistakes_are_named(spec, source, options, message):
    with pytest.raises(UserError, match=message):
        contents(spec(source, "x\ny\n", **options))


def test_any_damage_is_read_or_named(spec):
    for content in mutations("a|N b|V\né|N\n".encode()):
        try:
            assert len(contents(spec(content, "x|u\ny|l\n", **FACTORS))) == 2
        except UserError as error:
            assert "source.dev" in str(error)
