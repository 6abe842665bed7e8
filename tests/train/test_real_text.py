"""Nested and crossing spans, spans inside words, whole documents, and other languages."""

import json
import random
from dataclasses import replace

import pytest
from conftest import NAMES, Killed, toy_corpus
from hypothesis import given
from hypothesis import strategies as st
from transformers import pipeline

import metast
from metast import Example, InputError, Span, Tagger
from metast.data.example import outermost
from metast.data.partial import UNKNOWN
from metast.inference.nesting import learn_nesting
from metast.inference.passages import in_passages
from metast.inference.word_cuts import learn_cuts, with_cuts
from metast.knowledge.voters import Voter
from metast.method.nesting import second_readings
from metast.train.presets import resolve

QUICK = {"teacher_steps": 150, "teacher_lr": 5e-3, "device": "cpu", "rounds": 1, "advisers": ""}


def trips(count, seed, kind):
    """A trip holds a city. A stay runs from that city on, and a goal is the same words as it."""
    rng, examples = random.Random(seed), []
    for example in toy_corpus(count, seed):
        spans = [*example.spans]
        if example.text.startswith("fly"):
            city, day = spans
            spans += {
                "nested": [Span(0, day.end, "journey"), Span(4, city.end, "leg")],
                "crossing": [Span(0, city.end, "trip"), Span(city.start, day.end, "stay")],
                "same": [Span(city.start, city.end, "goal")],
            }[kind]
            if kind == "crossing":
                spans = spans[2:]
        examples.append(Example(example.text, spans))
    rng.shuffle(examples)
    return examples


def found(examples):
    return [{(s.start, s.end, s.label) for s in e.spans} for e in examples]


def train(encoders, shots, pool=None, settings=None, **keywords):
    options = {"preset": "smoke", "encoder": encoders["bert"], "settings": QUICK | (settings or {})}
    return metast.fit(shots, pool, **options, **keywords)


@pytest.fixture(scope="module")
def nested(encoders, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nested") / "model"
    asked = []

    def listener(texts, tags):
        asked.extend(" ".join(words) for words in texts)
        return [[None] * len(words) for words in texts]

    pool = [e.text for e in toy_corpus(60, seed=3)]
    train(encoders, trips(60, 0, "nested"), pool, out=folder, voters=[Voter(listener)])
    return folder, asked


def test_nested_spans_are_learnt_and_voted_on(nested):
    folder, asked = nested
    test = trips(24, 1, "nested")
    assert found(Tagger.load(folder, device="cpu").predict(test)) == found(test)
    assert any(text.startswith("journey [ fly to") for text in asked)


def test_the_pipeline_gives_the_outer_spans(nested):
    stock = pipeline("token-classification", str(nested[0]), aggregation_strategy="first")
    [span] = stock("fly to Oslo on Friday")
    assert (span["entity_group"], span["start"], span["end"]) == ("journey", 0, 21)


def test_an_export_and_a_distilled_model_nest_too(nested, tmp_path):
    tagger, test = Tagger.load(nested[0], device="cpu"), trips(24, 1, "nested")
    tagger.export_onnx(tmp_path / "onnx", precision="fp32")
    assert found(Tagger.load(tmp_path / "onnx").predict(test)) == found(test)
    pool = [e.text for e in toy_corpus(400, seed=5)] + [f"thanks {n}" for n in range(9)]
    small = tagger.distill(pool, preset="smoke", settings={"device": "cpu", "student_steps": 120})
    assert small.evaluate(test).inner_recall > 80


@pytest.mark.parametrize("kind", ["crossing", "same"])
def test_spans_that_cross_or_share_their_words(encoders, kind):
    tagger = train(encoders, trips(60, 0, kind), method="supervised", settings={"max_length": 38})
    test = trips(24, 1, kind)
    assert found(tagger.predict(test)) == found(test)


@pytest.mark.parametrize("labels", ["argmax", "soft"])
def test_a_nested_run_resumes_to_the_same_weights(encoders, stop, tmp_path, labels):
    def weights(name):
        brief = {"teacher_steps": 30, "student_steps": 8, "pseudo_labels": labels}
        pool = [e.text for e in toy_corpus(40, seed=3)]
        train(encoders, trips(24, 0, "nested"), pool, brief, out=tmp_path / name)
        return (tmp_path / name / "model.safetensors").read_bytes()

    whole = weights("whole")
    stop.at = 2 * stop.count - 3  # in the student
    with pytest.raises(Killed):
        weights("killed")
    assert weights("killed") == whole


def test_one_stray_overlap_changes_nothing_unless_it_has_a_type_of_its_own():
    flat = toy_corpus(200)
    text = "fly to New York"
    assert learn_nesting([*flat, Example(text, [(7, 15, "city"), (11, 15, "city")])]) is None
    assert learn_nesting([*flat, Example(text, [(7, 15, "city"), (11, 15, "shire")])])


@given(st.sets(st.tuples(st.integers(0, 7), st.integers(1, 4), st.sampled_from("ab")), max_size=4))
def test_every_span_is_outermost_or_a_label_of_some_second_reading(drawn):
    text = "a b c d e f g h i j k l"
    shot = Example(text, [(2 * first, 2 * (first + n) - 1, label) for first, n, label in drawn])
    taught = {(s.text, s.label) for s in outermost(shot.spans)}
    for reading in second_readings(shot, {"depth": 3, "context": 4}):
        assert reading.spans == outermost(reading.spans)
        taught |= {(s.text.replace("[ ", "").replace(" ]", ""), s.label) for s in reading.spans}
    assert taught == {(s.text, s.label) for s in shot.spans}


@pytest.mark.parametrize("nesting", [{"depth": "1", "context": 0}, {"depth": 1}, 3])
def test_damaged_nesting_is_refused(nested, tmp_path, nesting):
    Tagger.load(nested[0], device="cpu").save(tmp_path / "copy")
    record = json.loads((tmp_path / "copy/metast.json").read_text())
    record["reading"]["nesting"] = nesting
    (tmp_path / "copy/metast.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="damaged"):
        Tagger.load(tmp_path / "copy")


def test_spans_inside_words_come_back_at_their_places(encoders, tmp_path, caplog):
    def doses(seed):
        rng = random.Random(seed)
        for _ in range(40):
            amount, unit = str(rng.randint(1, 500)), rng.choice(["jazz", "rock"])
            edge = 10 + len(amount)
            spans = [(10, edge, "amount"), (edge, edge + 4, "unit")]
            yield Example(f"play some {amount}{unit} now", spans)

    train(encoders, [*doses(0)], [e.text for e in doses(1)], out=tmp_path / "model")
    assert "inside a word" not in caplog.text
    tagger, test = Tagger.load(tmp_path / "model", device="cpu"), [*doses(2)]
    assert found(tagger.predict(test)) == found(test)
    assert tagger.suggest([test[0].text])[0].spans == tagger.predict(test[:1])[0].spans


def test_a_slip_of_the_mouse_cuts_no_word():
    slips = [Example(f"two {word}s", [(4, 4 + len(word), "city")]) for word in ("town", "port")]
    assert learn_cuts(toy_corpus(200) + slips) == []
    assert learn_cuts(toy_corpus(20) + slips) == ["-s"]


@given(st.text("ab1B 서울에.", max_size=20))
def test_cuts_add_only_spaces(text):
    cut = with_cuts(text, ["digit letter", "lower upper", "particle", "script", "-b", "a-"])
    for place, letter in enumerate(text):
        start, end = cut.from_source(place, place + 1)
        assert cut.text[start:end] == letter and cut.to_source(start, end) == (place, place + 1)


def document(seed, sentences=60):
    text, spans = "", []
    for example in toy_corpus(sentences, seed):
        spans += [(len(text) + s.start, len(text) + s.end, s.label) for s in example.spans]
        text += example.text + " .\n"
    return Example(text, spans)


def test_passages_keep_every_span_and_what_is_unknown():
    whole = document(0)
    last = whole.spans[-1]
    across = Span(whole.spans[10].start, whole.spans[14].end, "long")
    whole = replace(whole, spans=[*whole.spans, across], meta={UNKNOWN: [[last.start, last.end]]})
    parts = in_passages(whole)
    assert len(parts) > 3
    kept = [(s.text, s.label) for part in parts for s in part.spans]
    assert kept == [(s.text, s.label) for s in whole.spans]
    [[start, end]] = parts[-1].meta[UNKNOWN]
    assert parts[-1].text[start:end] == last.text


def test_weak_labels_on_documents_meet_their_passages(encoders):
    shots, weak = [document(0), document(1)], [document(n) for n in range(2, 6)]
    tagger = train(encoders, shots, weak=weak, settings={"teacher_steps": 60})
    [row] = [row for row in tagger.record["committee"] if "types" in row]
    assert row["coverage"] == 1 and set(row["types"]) == set(NAMES)


def test_a_lone_teacher_of_documents_has_a_smaller_budget():
    texts = toy_corpus(40)
    sentences, documents = (
        resolve("laptop", "metast_plus", "mine", {}, (texts, texts), documents=x)[1]
        for x in (False, True)
    )
    assert 0 < documents.teacher_repeats < sentences.teacher_repeats


@pytest.mark.parametrize(("preset", "alone"), [("laptop", True), ("gpu", False)])
def test_on_a_laptop_many_documents_give_the_advisers_time_to_the_teacher(preset, alone):
    texts = [Example("the bus left Oslo late " * 8, [(13, 17, "city")])] * 200
    sentences, documents = (
        resolve(preset, "metast_plus", None, {}, (texts, texts), documents=x)[1]
        for x in (False, True)
    )
    assert sentences.advisers
    assert (documents.advisers == "") == (documents.teacher_repeats == 2) == alone


def test_second_readings_do_not_make_the_pool_look_unlike(encoders):
    rng = random.Random(0)
    texts = [" ".join("".join(rng.choices("abcdef", k=4)) for _ in range(4)) for _ in range(240)]
    shots = [Example(text, [(0, 19, "whole"), (5, 9, "part")]) for text in texts[:60]]
    tagger = train(encoders, shots, texts[60:], {"teacher_steps": 2, "student_steps": 2})
    assert not any("looks unlike" in note for note in tagger.record["notes"])
