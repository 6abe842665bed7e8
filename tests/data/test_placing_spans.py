"""Offsets are checked against their quotes, and what cannot be placed is refused or skipped."""

import json

import pandas as pd
import pytest

from metast import Example, InputError, Span, read
from metast.data.annotated import fingerprint
from metast.data.partial import UNKNOWN, touch_unknown
from metast.data.tags import split_words
from metast.data.tasks.files import read_sentences
from metast.data.tasks.sentences import Task
from metast.knowledge.weak import read_weak
from metast.scoring.evaluation import evaluation

TEXT = "Ann flew from Oslo to Lima, not to the Oslo of the song."
OSLO = [(14, 18, "city")]


@pytest.fixture
def saved(tmp_path):
    def save(*records, name="a.jsonl"):
        lines = (x if isinstance(x, str) else json.dumps(x) for x in records)
        (tmp_path / name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return save


def offsets(example):
    return [(span.start, span.end, span.label) for span in example.spans]


def quoting(quote, start, end, label="city"):
    return {"text": quote, "start": start, "end": end, "label": label}


@pytest.mark.parametrize(
    "entities",
    [
        [{"name": "Oslo", "span": [14, 18], "type": "city"}],
        [{"word": "oslo", "start": 14, "end": 18, "entity_group": "city"}],
        [{"text": "Oslo", "offsets": {"begin": 14, "end": 18}, "class": "city"}],
        [{"text": ["Oslo"], "offsets": [[14, 18]], "type": "city"}],
        [{"mention": "Oslo", "position": "14:18", "tag": "city"}],
        [{"Text": "Oslo", "BeginOffset": 14, "EndOffset": 18, "Type": "city"}],
        [{"entity_value": "Oslo", "start_position": 14, "end_position": 18, "entity_type": "city"}],
        [{"text": "Oslo", "start": 3, "end": 4, "start_char": 14, "end_char": 18, "label": "city"}],
        [{"text": "Oslo", "start": 14, "label": "city"}],
        [{"value": quoting("Oslo", 14, 18), "type": "labels"}],
        [{"start": 14, "end": 18, "value": "Lima", "entity": "city", "group": "1"}],
        [["Oslo", "city", 14, 18]],
        [["city", 14, 18]],
        [[[14, 18], "city"]],
        [[14, 18, "Oslo", "city"]],
        [[14, 18, "city", "Q585"]],
        [["T0", "city", 14, 18, "Oslo"]],
        [{"text": "Oslo", "attributes": {"from": "May"}, "at": [14, 18], "label_type": "city"}],
        {"city": [[14, 18]]},
        {"city": [{"text": "Oslo", "start": 14, "end": 18}]},
        {"city": {"Oslo": [[14, 17]]}},
        {"start": [14], "end": [18], "label": ["city"]},
        '[[14, 18, "city"]]',
    ],
    ids=json.dumps,
)
@pytest.mark.parametrize("field", ["entities", "ner_annotations"])
def test_offsets_in_any_shape_mark_one_mention(saved, field, entities):
    [example] = read(saved({"text": TEXT, field: entities}))
    assert offsets(example) == OSLO


@pytest.mark.parametrize("key", ["text", "entity", "word", "name", "value", "entity_mention"])
def test_offsets_never_overrule_the_quote(saved, caplog, key):
    def record(quote):
        return {"text": TEXT, "entities": [{key: quote, "start": 9, "end": 13, "type": "city"}]}

    assert offsets(read(saved(record("Lima")))[0]) == [(22, 26, "city")]
    assert "spans moved to their quoted text: 1" in caplog.text
    for unplaceable in "Oslo", "Rome", "Lim":
        with pytest.raises(InputError, match=f"should be '{unplaceable}' but the text has 'from'"):
            read(saved(record(unplaceable)))


def test_a_span_is_not_moved_far_or_onto_another(saved):
    far = {"text": "from" + " and" * 20 + " Oslo", "spans": [quoting("Oslo", 0, 4)]}
    with pytest.raises(InputError, match="should be 'Oslo'"):
        read(saved(far))
    both = [quoting("Ann", 0, 3), quoting("Oslo", 14, 18), quoting("Oslo", 36, 40)]
    assert offsets(read(saved({"text": TEXT, "spans": both}))[0])[1:] == [*OSLO, (39, 43, "city")]


@pytest.mark.parametrize(("to_start", "to_end"), [(0, -1), (1, 1), (1, 0)])
def test_a_files_habit_places_even_repeated_and_unquoted_spans(saved, to_start, to_end):
    right = [(0, 3, "Ann"), (14, 18, "Oslo"), (22, 26, ""), (39, 43, "Oslo")]
    spans = [quoting(quote, i + to_start, j + to_end) for i, j, quote in right]
    assert offsets(read(saved({"text": TEXT, "spans": spans}))[0]) == [
        (i, j, "city") for i, j, _ in right
    ]


def test_inclusive_ends_with_no_quotes_need_the_option(saved):
    file = saved({"text": TEXT, "label": [[14, 17, "city"], [22, 25, "city"]]})
    with pytest.raises(InputError, match="--offsets inclusive"):
        read(file)
    assert [s.text for s in read(file, offsets="inclusive")[0].spans] == ["Oslo", "Lima"]
    assert [s.text for s in read(file, offsets="codepoints")[0].spans] == ["Osl", "Lim"]
    korean = saved({"text": "민수가 부산에 갔다", "label": [[0, 2, "PS"], [4, 6, "LC"]]})
    assert [s.text for s in read(korean)[0].spans] == ["민수", "부산"]


def test_ids_of_a_knowledge_base_are_not_quotes(saved, caplog):
    linked = {"text": TEXT, "spans": [{"start": 14, "end": 18, "label": "city", "entity": "Q585"}]}
    assert [*map(offsets, read(saved(linked, linked, linked)))] == [OSLO] * 3
    assert "taken for names or ids" in caplog.text


def test_a_flawed_span_does_not_hide_the_unit_of_the_others(saved):
    record = {"text": "😀 to Oslo now", "label": [[6, 10, "city"], [40, 44, "city"]]}
    assert [s.text for s in read(saved(record), bad_spans="skip")[0].spans] == ["Oslo"]


def test_korean_names_are_found_before_their_particles(saved):
    text = "서울에서는 서울대학교와 Apple을 보고 부산까지"
    [example] = read(saved({"text": text, "entities": {"X": ["서울", "부산", "Apple"]}}))
    assert [(s.start, s.text) for s in example.spans] == [(0, "서울"), (13, "Apple"), (23, "부산")]


def test_a_string_is_found_however_its_accents_are_encoded(saved):
    [example] = read(saved({"text": "a cafe\u0301 near", "entities": [["caf\u00e9", "place"]]}))
    assert offsets(example) == [(2, 7, "place")]


def test_a_language_models_wrong_offsets_give_way_to_its_strings():
    items = [
        {"entity": "Lima", "type": "city", "start": 9, "end": 13},
        {"word": "서울", "type": "city"},
    ]
    [example] = read_weak([{"text": TEXT + " 서울에서", "entities": items}], ["city"], {}).examples
    assert [span.text for span in example.spans] == ["Lima", "서울"]


FLAWED = [
    {"text": TEXT, "spans": [quoting("Ann", 0, 3, "person"), quoting("Oslo", 27, 31)]},
    {"text": "to Rome", "spans": [quoting("Rome", 3, 7)]},
    {"text": "to Lima", "spans": [{"start": 3, "end": 9, "label": "city"}, {"start": 0}]},
]


def test_a_refusal_counts_the_spans_and_check_lists_them(saved, cli):
    overlapping = {"text": "New York", "spans": [[0, 8, "city"], [4, 8, "city"]]}
    file = saved(*FLAWED, overlapping)
    status, out, err = cli("convert", file)
    assert (status, out) == (2, "")
    assert "3 problems" in err and "cannot be placed: 3; --bad-spans skip" in err
    status, out, _ = cli("check", file)
    assert status == 2 and "Texts: 4" in out and "Problems (3)" in out
    assert "line 1: the city span 27-31 should be 'Oslo'" in out
    assert "line 3: the city span 3-9 ends after" in out
    assert cli("convert", file, "--bad-spans", "skip")[0] == 0
    assert cli("check", file, "--bad-spans", "skip", "--overlap", "first")[0] == 0


def test_check_lists_every_bad_row_of_a_token_file(saved, cli):
    rows = ["to O", "Oslo CITY", "or O", "Rome B-CITY", "", "to O", "Lima", "or O", "Bern CITY"]
    status, out, _ = cli("check", saved(*rows, name="a.conll"))
    assert status == 2 and "line 2; line 9: 'CITY' is not a tag" in out and "line 7: 'Lima'" in out


def unknown_words(example):
    words = split_words(example.text)
    flags = touch_unknown(example, words)
    return [example.text[i:j] for (i, j), flag in zip(words, flags, strict=True) if flag]


def test_a_skipped_spans_words_are_unknown_even_after_conversion(saved, cli, caplog):
    examples = read(file := saved(*FLAWED), bad_spans="skip")
    assert "spans skipped because they cannot be placed: 3" in caplog.text
    assert [[s.text for s in e.spans] for e in examples] == [["Ann"], ["Rome"], []]
    assert [*map(unknown_words, examples)] == [["Oslo", "not", "Oslo"], [], ["Lima"]]
    assert read(FLAWED, bad_spans="skip") == examples
    converted = cli("convert", file, "--bad-spans", "skip")[1]
    assert read(saved(converted, name="b.jsonl")) == examples
    assert fingerprint(examples) != fingerprint([Example(e.text, e.spans) for e in examples])


def test_formats_with_no_unknown_tag_leave_such_texts_out(saved, cli):
    file = saved(*FLAWED)
    assert cli("convert", file, "--bad-spans", "skip", "--to", "conll")[1].split() == [
        *("to", "O", "Rome", "B-city")
    ]
    [sentence] = read_sentences(file, Task("ner", "spans"), {"bad_spans": "skip"})
    assert sentence.words == ["to", "Rome"]


def test_a_prediction_on_unknown_words_is_not_an_error():
    gold = Example(TEXT, [Span(0, 3, "person")], meta={UNKNOWN: [[14, 18]]})
    guess = Example(TEXT, [Span(0, 3, "person"), Span(14, 18, "city"), Span(22, 26, "city")])
    result = evaluation([gold], [guess])
    assert (result.correct, result.predicted, result.gold) == (1, 2, 1)
    assert [confusion.examples for confusion in result.confusions] == [["'Lima'"]]


def test_weak_labels_are_never_refused_for_one_item():
    items = [quoting("Lima", 0, 4), quoting("Oslo", 900, 904), [1, 2, 3], 7, quoting("Rome", 9, 13)]
    [example] = read_weak([{"text": TEXT, "entities": items}], ["city"], {}).examples
    assert [s.text for s in example.spans] == ["Oslo", "Lima", "Oslo"]


def test_a_row_for_each_span_is_read_from_any_container(saved, tmp_path):
    rows = [
        {"text": TEXT, "start": 14, "end": 18, "label": "city", "entity": "Oslo"},
        {"text": TEXT, "start": 20, "end": 24, "label": "city", "entity": "Lima"},
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    for data in pd.DataFrame(rows), saved(*rows), tmp_path / "a.csv":
        assert [*map(offsets, read(data))] == [[*OSLO, (22, 26, "city")]]


def test_the_field_of_spans_is_chosen_when_there_are_several(saved, caplog):
    file = saved({"text": TEXT, "mine": [[14, 18, "city"]], "yours": [[0, 3, "person"]]})
    with pytest.raises(InputError, match=r"several fields hold spans.*--tag-column"):
        read(file)
    assert offsets(read(file, tag_column="mine")[0]) == OSLO
    read(saved({"text": TEXT, "entities": [[14, 18, "city"]], "people": [[0, 3, "person"]]}))
    assert "spans in the field 'people' were not read" in caplog.text


@pytest.mark.parametrize(
    ("fields", "saying"),
    [
        ({"prediction": [quoting("Oslo", 14, 18)]}, "'prediction' was not understood"),
        ({"found": [{"what": "city", "where": "14"}]}, "'found' was not understood"),
        ({"ner": "Oslo (city)"}, "'ner' was not understood"),
        ({"text": "to <CITY>Oslo</CITY>"}, "marks like XML"),
        ({"text": "to [Oslo](city)"}, "marks like [words](TYPE)"),
    ],
)
def test_what_looks_annotated_is_not_read_as_raw_text_without_a_word(saved, caplog, fields, saying):
    examples = read(saved({"text": "hello"}, {"text": TEXT} | fields))
    assert [e.spans for e in examples] == [None, None] and saying in caplog.text


def test_a_damaged_pair_is_not_taken_for_a_string_with_no_offsets(saved):
    with pytest.raises(InputError, match="is not a start and an end"):
        read(saved({"text": TEXT, "entities": [{"name": "Oslo", "span": [None, 18], "type": "x"}]}))


def test_the_times_of_a_transcript_are_not_offsets(saved):
    [example] = read(saved({"text": TEXT, "start": 0.0, "end": 2.5, "type": "speech"}))
    assert example.spans is None


def test_type_names_that_look_the_same_are_one_and_near_ones_are_named(saved, caplog):
    spans = [[0, 3, "cit\u00e9"], [14, 18, "cite\u0301"], [22, 26, "CIT\u00c9"]]
    [example] = read(saved({"text": TEXT, "spans": spans}))
    assert [span.label for span in example.spans] == ["cit\u00e9", "cit\u00e9", "CIT\u00c9"]
    assert "'CIT\u00c9', kept apart from 'cit\u00e9'" in caplog.text


@pytest.mark.parametrize(
    ("text", "spans", "right"),
    [
        ("I like C++ a lot", [("I", 0, 1), ("like", 2, 6), ("C++", 6, 9)], [0, 2, 7]),
        ("HER2+ or HER2-", [("HER2+", 9, 14)], [0]),
        ("an apple from Apple", [("apple", 14, 19)], [14]),
        ("A-T or A T", [("A T", 0, 3)], [0]),
    ],
)
def test_a_near_match_neither_keeps_a_wrong_place_nor_loses_a_right_one(saved, text, spans, right):
    [example] = read(saved({"text": text, "spans": [quoting(*span) for span in spans]}))
    assert [span.start for span in example.spans] == right


def test_spans_beside_tokens_may_have_the_name_of_tags(saved):
    record = {"text": TEXT, "tokens": TEXT.split(), "ner": [quoting("Oslo", 14, 18)]}
    assert [*map(offsets, read(saved(record, record | {"ner": []})))] == [OSLO, []]
