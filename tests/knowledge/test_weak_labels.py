"""Reading weak labels, and a language model's replies."""

import json

import pandas as pd
import pytest

from metast import Example, InputError
from metast.knowledge.weak import read_weak

TEXT = "Ada 😀 flew to Oslo"


@pytest.mark.parametrize(
    ("record", "kept", "dropped"),
    [
        ({"entities": {"people": ["Ada"], "PER": ["Ada", "Bob"]}}, [], "given two types"),
        ({"entities": [["Ada", "PER"], ["Bob", "PER"]]}, ["Ada"], "not in their text"),
        ({"entities": [["Ada", "PER"], ["flew", "VERB"]]}, ["Ada"], "not asked for (VERB)"),
        ({"entities": [["Ada", "PER"], {"text": "Oslo"}, 7]}, ["Ada"], "not entities"),
        ({"entities": [["Ada", "PER"], ["Oslo", ""]]}, ["Ada"], "no type"),
        ({"entities": [[0, 3, "PER"], [90, 99, "LOC"]]}, ["Ada"], "outside their text"),
        ({"entities": [[0, 3, "PER"], [0, 10, "PER"]]}, ["Ada 😀 flew"], "overlapping"),
        ({"spans": [{"start": 2, "end": 6, "label": "LOC", "text": "Oslo"}]}, ["Oslo"], None),
        ({"entities": [[15, 19, "LOC"]]}, ["Oslo"], None),  # counted in UTF-16
        ({"response": 'Here:\n```json\n{"entities": {"location": ["oslo"]}}\n```'}, ["Oslo"], None),
        ({"reply": '{"PER": ["Ada"], "LOC": null}'}, ["Ada"], None),
        ({"reply": '[{"text": "Ada", "ty'}, None, "not JSON"),
    ],
)
@pytest.mark.parametrize("saved", [True, False])
def test_weak_labels_keep_what_can_be_placed(tmp_path, record, kept, dropped, saved):
    key = "spans" if "spans" in record else "entities"
    records = [{"text": TEXT} | record, {"text": "Bo", key: [[0, 2, "PER"]]}]
    (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    weak = read_weak(file if saved else records, ["LOC", "PER"], {})
    spans = weak.examples[0].spans
    assert (spans if spans is None else [span.text for span in spans]) == kept
    assert dropped is None or any(dropped in what for what in weak.dropped)


def test_replies_in_a_table(tmp_path):
    replies = {"text": [TEXT, "Bo"], "reply": ['```json\n{"LOC": ["Oslo"]}\n```', "Sorry"]}
    pd.DataFrame(replies).to_csv(file := tmp_path / "a.csv", index=False)
    weak = read_weak(file, ["LOC"], {})
    assert weak.examples == [Example(TEXT, [(14, 18, "LOC")]), Example("Bo")]


def test_weak_labels_of_other_types_only_are_refused():
    with pytest.raises(InputError, match=r"no entity of the types LOC\. Its types are DATE"):
        read_weak([Example("May", [(0, 3, "DATE")])], ["LOC"], {})


FLIGHT = "Mira Voss flew from Oslo to Tallinn."
RIGHT = [("Mira Voss", "person"), ("Oslo", "city"), ("Tallinn", "city")]
ANSWER = '{"person": ["Mira Voss"], "city": ["Oslo", "Tallinn"]}'
DRAFT = '{"city": ["Mira Voss", "Oslo"]}'
OBJECTS = [json.dumps({"text": words, "type": label}) for words, label in RIGHT]


def labels(record, text=FLIGHT):
    records = [{"text": text} | record, {"text": "Ann is in Rome.", "reply": '{"city": ["Rome"]}'}]
    spans = read_weak(records, ["city", "person"], {}).examples[0].spans
    return spans and [(span.text, span.label) for span in spans]


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>First try:\n```json\n{DRAFT}\n```\nNo.</think>\n```json\n{ANSWER}\n```",
        f"<Thinking>\n```json\n{DRAFT}\n```\n</Thinking><answer>{ANSWER}</answer>",
        f"Maybe ```{DRAFT}```. No.\n</think>\n{ANSWER}",
        f"{ANSWER}<reflection>Or {DRAFT}? No.</reflection>",
        f"<|channel|>analysis<|message|>```{DRAFT}```<|end|><|channel|>final<|message|>{ANSWER}",
        f'<think>The shape is {{"city": [...]}}, so I list both.</think>\n{ANSWER}',
        f"Here's what I found [see below] {{as asked}}: {ANSWER} [1]. I'd give [] for none :-]",
        f'The format is\n```\n{{"city": ["..."]}}\n```\nso: {ANSWER}',
        f'{ANSWER}\nFor another text it might be {{"city": ["Paris"]}}.',
        f"```json\n{DRAFT}\n```\nSorry, that should be:\n```json\n{ANSWER}\n```",
        f"```text\n{FLIGHT}\n```\n```python\nentities = {json.loads(ANSWER)!r}\n```",
        f'{{"reasoning": "It names [two] cities.", "result": {{"entities": {ANSWER}}}}}',
        f'{{"named_entities": [{", ".join(OBJECTS)}]}}',
        "\n".join(OBJECTS),
        f'[{", ".join(OBJECTS)}, {{"text": "fl',
    ],
)
def test_the_answer_is_found_in_a_reply(reply):
    assert labels({"reply": reply, "label": "an intent"}) == RIGHT


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"<think>Perhaps {DRAFT}, but", None),
        ("I cannot say [1].", None),
        ('{"person": [], "city": ["Osl', None),
        (7, None),
        (f"<think>{DRAFT}</think>[]", []),
        ("There are none: []", []),
    ],
)
def test_replies_with_no_entities(reply, expected):
    assert labels({"reply": reply}) == expected


def test_a_file_of_refusals_says_why_it_has_no_entity():
    with pytest.raises(InputError, match="replies that are not JSON: 1"):
        read_weak([{"text": FLIGHT, "reply": "Sorry."}], ["city"], {})


def test_a_record_with_no_text_is_skipped(tmp_path):
    records = [{"text": None, "reply": ANSWER}, {"text": FLIGHT, "reply": ANSWER}]
    (file := tmp_path / "a.json").write_text(json.dumps(records))
    assert [e.text for e in read_weak(file, ["city"], {}).examples] == [FLIGHT]


PLACES = [(0, 9), (15, 19), (28, 35)]  # the second is "from"


@pytest.mark.parametrize("key", ["text", "entity", "word", "name"])
@pytest.mark.parametrize("field", ["reply", "entities", "spans"])
@pytest.mark.parametrize(
    "offsets",
    [
        lambda start, end: {"start": start, "end": end},
        lambda start, end: {"span": [start, end]},
        lambda start, end: {"start": start, "end": end - 1},
        lambda start, end: {"start": None, "end": "?"},
    ],
)
def test_offsets_are_checked_against_the_quoted_string(key, field, offsets):
    pairs = zip(RIGHT, PLACES, strict=True)
    items = [{key: words, "type": label, **offsets(*place)} for (words, label), place in pairs]
    record = {"text": FLIGHT, field: json.dumps(items) if field == "reply" else items}
    [example] = read_weak([record], ["city", "person"], {}).examples
    assert [(span.text, span.label) for span in example.spans] == RIGHT


def test_word_numbers_after_a_string_and_its_type():
    reply = "[['Mira Voss', 'person', 0, 1], ['Oslo', 'city', 4, 4], ['Tallinn', 'city', 6, 6]]"
    assert labels({"reply": reply}) == RIGHT


@pytest.mark.parametrize(
    "odd",
    [
        None,
        "flew",
        [],
        [10, 14, 3],
        [[1], {}],
        {},
        {"text": "flew", "type": 3},
        {"text": "flew", "type": None},
        {"text": None, "type": "city"},
        {"text": ["a"], "type": {"b": 1}},
        {"start": -4, "end": 10**30, "type": "city"},
    ],
)
def test_an_odd_item_costs_only_itself(odd):
    reply = json.dumps([odd, *map(json.loads, OBJECTS)])
    [example] = read_weak([{"text": FLIGHT, "reply": reply}], ["city", "person"], {}).examples
    assert [(span.text, span.label) for span in example.spans] == RIGHT


def test_korean_names_with_a_particle():
    found = labels({"reply": '{"city": ["서울", "부산"]}'}, "서울에서 부산까지 기차로 갑니다.")
    assert found == [("서울", "city"), ("부산", "city")]


def test_langextract():
    interval = {"start_pos": 20, "end_pos": 24}
    item = {"extraction_class": "CITY", "extraction_text": "Oslo", "char_interval": interval}
    unaligned = {"extraction_class": "city", "extraction_text": "Tallinn", "char_interval": None}
    record = {"text": FLIGHT, "extractions": [item, unaligned]}
    [example] = read_weak([record], ["city"], {}).examples
    assert [(span.text, span.label) for span in example.spans] == RIGHT[1:]
