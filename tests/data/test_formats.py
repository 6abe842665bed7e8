"""Every form of the same sentences gives one result, and every broken file its message."""

import gzip
import json
import shutil

import datasets
import pytest
from conftest import FIXTURES

from metast import InputError, read

EXPECTED = json.loads((FIXTURES / "expected.json").read_bytes())
TOKEN_FORMS = [
    "space.conll",
    "tab.tsv",
    "tag_first.bio",
    "iob1.txt",
    "bioes.conll",
    "bilou.conll",
    "label_studio.conll",
    "seq",
    "tokens.csv",
    "string_tags.jsonl",
    "integer_tags",
    "class_label.parquet",
]
TEXT_FORMS = [
    "doccano.jsonl",
    "doccano_labels.jsonl",
    "doccano_relations.jsonl",
    "label_studio.json",
    "label_studio_min.json",
    "spacy.jsonl",
    "rasa.yml",
]
FORMS = {
    **dict.fromkeys(TOKEN_FORMS, ("tokens", "tags")),
    **dict.fromkeys(TEXT_FORMS, ("text", "spans")),
    **dict.fromkeys(["ud.conllu", "prodigy.jsonl"], ("text", "spans", "tokens", "tags")),
}
TEXT_FILES = [name for name in [*FORMS, "texts.txt"] if "." in name and "parquet" not in name]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_needs_no_flags(cli, name):
    status, out, _ = cli("convert", FIXTURES / name)
    rows = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    for key in FORMS[name]:
        assert [row[key] for row in rows] == [row[key] for row in EXPECTED]
    if "text" not in FORMS[name]:
        assert [row["text"] for row in rows] == [" ".join(row["tokens"]) for row in EXPECTED]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_can_be_scored_and_tagged(cli, model, name):
    assert json.loads(cli("evaluate", model, FIXTURES / name, "--json")[1])["gold"] == 7
    tagged = [
        json.loads(line)["text"] for line in cli("tag", model, FIXTURES / name)[1].splitlines()
    ]
    assert tagged == [example.text for example in read(FIXTURES / name)]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("missing_tag.conll", ["line 5", "'Quenby' has 1 column", "Add its tag"]),
        ("zero.conll", ["line 1", "(zero)", "letter O"]),
        ("latin1.conll", ["line 2", "0xE9", "--encoding"]),
        ("no_entities.conll", ["no entity", "unlabelled file"]),
        ("uneven", ["line 2", "seq.in has 3 words", "seq.out has 2 tags"]),
        ("past_end.jsonl", ["line 2", "STOP span 3-15", "9 characters", "edited"]),
        ("cut_off.jsonl", ["line 2", "cut off", "Export it again"]),
        ("no_names.jsonl", ["line 1", "integer", "--labels"]),
    ],
)
def test_a_broken_file_is_refused_before_any_model_loads(cli, tmp_path, name, parts):
    status, out, err = cli(
        "train", FIXTURES / "broken" / name, "--out", tmp_path / "m", "--encoder", tmp_path
    )
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert [part for part in [name, *parts] if part not in err] == []


SAVED_AS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": lambda text: text.rstrip("\n"),
    "blank lines around": lambda text: f"\n{text}\n\n",
}


@pytest.mark.parametrize("change", SAVED_AS)
@pytest.mark.parametrize("name", TEXT_FILES)
def test_as_editors_save_it(tmp_path, name, change):
    (tmp_path / name).write_bytes(SAVED_AS[change]((FIXTURES / name).read_text("utf-8")).encode())
    assert read(tmp_path / name) == read(FIXTURES / name)


@pytest.mark.parametrize("name", TEXT_FILES)
def test_gzipped_in_capitals_or_in_another_encoding(tmp_path, name):
    zipped = tmp_path / f"{name.upper()}.GZ"
    zipped.write_bytes(gzip.compress((FIXTURES / name).read_bytes()))
    assert read(zipped) == read(FIXTURES / name)
    (tmp_path / name).write_text((FIXTURES / name).read_text("utf-8"), "utf-16")
    assert read(tmp_path / name, encoding="utf-16") == read(FIXTURES / name)
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", [name for name in TEXT_FILES if name != "tokens.csv"])
def test_the_content_is_enough_without_a_suffix(tmp_path, name):
    assert read(shutil.copy(FIXTURES / name, tmp_path / "export")) == read(FIXTURES / name)


def test_datasets_in_memory_and_on_disk(tmp_path):
    dataset = datasets.Dataset.from_parquet(
        str(FIXTURES / "class_label.parquet"), cache_dir=tmp_path / "cache"
    )
    dataset.save_to_disk(tmp_path / "saved")
    expected = read(FIXTURES / "space.conll")
    assert (
        read(dataset) == read(dataset.with_format("numpy")) == read(tmp_path / "saved") == expected
    )
    with pytest.raises(InputError, match="splits"):
        read(datasets.DatasetDict(train=dataset))


def test_a_hub_id(monkeypatch):
    asked = []

    def load_dataset(*names, split):
        asked.append((*names, split))
        if names[0] == "someone/absent":
            raise FileNotFoundError("not found")
        return datasets.Dataset.from_dict({"tokens": [["Oslo"]], "ner_tags": [["B-city"]]})

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert read("someone/corpus")[0].spans[0].label == "city"
    read("someone/corpus:en:test")
    with pytest.raises(InputError, match="no file, nor a Hub dataset"):
        read("someone/absent")
    with pytest.raises(InputError, match="There is no file"):
        read("someone/typo.conll")
    assert asked == [
        ("someone/corpus", "train"),
        ("someone/corpus", "en", "test"),
        ("someone/absent", "train"),
    ]


def test_unlabelled_text_from_columns_and_folders(tmp_path):
    texts = ["null", "007", 'one, "two"\r\nthree']
    table = datasets.Dataset.from_dict({"n": [1, 2, 3], "body": texts})
    (
        table.to_csv(tmp_path / "a.csv"),
        table.to_json(tmp_path / "a.jsonl"),
        table.to_parquet(tmp_path / "a.parquet"),
    )
    for name in "a.csv", "a.jsonl", "a.parquet":
        assert [(e.text, e.spans) for e in read(tmp_path / name, text_column="body")] == [
            (t, None) for t in texts
        ]
        with pytest.raises(InputError, match="--text-column"):
            read(tmp_path / name)
    for n, text in enumerate(texts):
        (tmp_path / f"{n}.txt").write_bytes(text.encode())
    assert [(e.meta["id"], e.text) for e in read(tmp_path)] == [
        (f"{n}.txt", t) for n, t in enumerate(texts)
    ]
