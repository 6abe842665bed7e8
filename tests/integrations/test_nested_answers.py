"""A model's nested spans reach the scores, the lists, the service, Label Studio and spaCy."""

import json
from dataclasses import replace

import pytest
import spacy
from conftest import FIXTURES
from fastapi.testclient import TestClient
from studio import TYPES, annotating, config, kept, send

import metast
from metast import Example, Span, Tagger
from metast.inference.term_list import TermList, overruled
from metast.integrations import app
from metast.integrations.page import PAGE
from metast.integrations.store import Store
from metast.integrations.training_texts import training_texts
from metast.knowledge.terms import Terms
from metast.scoring.errors_page import errors_page

EXPORT = FIXTURES / "onnx_v1"
TEXT = "🙂 New York City Hall <b>"
CITY, DAY, GENRE = TYPES
FOUND = Example(
    TEXT,
    [
        Span(2, 15, CITY, score=0.5),
        Span(2, 10, DAY, score=0.9),
        Span(2, 10, GENRE, score=0.8),
        Span(11, 20, GENRE, score=0.7),
    ],
)
TRIPLES = [(span.start, span.end, span.label) for span in FOUND.spans]


def triples(example):
    return [(span.start, span.end, span.label) for span in example.spans]


@pytest.fixture
def nesting(monkeypatch):
    """Every tagger finds the spans of FOUND."""
    monkeypatch.delenv("METAST_TOKEN", raising=False)

    def found(tagger, examples):
        return [replace(e, spans=FOUND.spans if e.text == TEXT else []) for e in examples]

    monkeypatch.setattr(Tagger, "_found", found)


def test_scores_count_every_span_and_errors_pair_the_right_ones():
    text = "the Bank of England in Oslo Fjord"
    gold = Example(text, [(4, 19, "ORG"), (12, 19, "LOC"), (23, 33, "SEA"), (23, 27, "LOC")])
    guess = Example(text, [(0, 19, "ORG"), (4, 8, "ORG"), (23, 33, "SEA"), (23, 27, "LOC")])
    result = metast.score([gold], [guess])
    assert (result.f1, result.partial.f1, result.inner_recall) == (50, 75, 50)
    assert result.curve() == {} and result.to_dict()["inner_recall"] == 50
    assert [(row.kind, row.gold_entity, row.entity) for row in result.errors] == [
        ("wrong edges", "Bank of England", "the Bank of England"),
        ("spurious", None, "Bank"),
        ("missed", "England", None),
    ]
    assert "Recall of inner spans: 50.00" in str(result) and "inner spans" in errors_page(result)
    assert "F1, of the outermost spans: 50.00" in str(result)
    flat = metast.score([gold], [guess], overlap="longest")
    assert (flat.gold, flat.predicted, flat.inner_recall) == (2, 2, None)


def test_a_rule_of_evaluate_applies_to_the_model_too(nesting, cli, tmp_path, caplog):
    (file := tmp_path / "a.jsonl").write_text(json.dumps({"text": TEXT, "spans": TRIPLES}))
    every = json.loads(cli("evaluate", EXPORT, file, "--json")[1])
    assert (every["gold"], every["f1"], every["inner_recall"]) == (4, 100, 100)
    out = cli("evaluate", EXPORT, file, "--json", "--overlap", "longest")[1]
    assert [json.loads(out)[key] for key in ("gold", "f1", "inner_recall")] == [1, 100, None]
    assert caplog.text.count(f"the whole type {GENRE!r} is gone") == 1


def test_tag_and_suggest_write_them_all(nesting, cli, tmp_path):
    (file := tmp_path / "a.txt").write_bytes(TEXT.encode())
    for command in "tag", "suggest":
        spans = json.loads(cli(command, EXPORT, file)[1])["spans"]
        assert [(s["start"], s["end"], s["label"]) for s in spans] == TRIPLES


@pytest.mark.parametrize(
    ("term", "label", "lost"),
    [
        ("New York", DAY, []),
        ("New York", CITY, [(2, 10, DAY), (2, 10, GENRE)]),
        ("York", CITY, []),
        ("New York City", DAY, [(2, 15, CITY), (11, 20, GENRE)]),
        ("New York City Hall", CITY, [(2, 15, CITY)]),
    ],
)
def test_a_match_replaces_only_what_contradicts_it(term, label, lost):
    terms = Terms()
    terms.add(term, label)
    match = TEXT.index(term), TEXT.index(term) + len(term), label
    believed = TermList(terms, {f"{kind}|{label}": [0.9] * 5 for kind in ("word", "phrase")})
    for revised in overruled(FOUND, terms), believed.revise(FOUND):
        assert sorted(triples(revised)) == sorted({*TRIPLES, match} - {*lost})
    assert triples(overruled(replace(FOUND, spans=FOUND.spans[:1]), terms)) == [match]


def test_spacy_has_the_outermost_as_entities_and_all_as_spans(nesting):
    nlp = spacy.blank("xx")
    nlp.add_pipe("metast", config={"model": str(EXPORT)})
    doc = nlp(TEXT)
    assert [ent.text for ent in doc.ents] == ["New York City"]
    assert [(s.start_char, s.end_char, s.label_) for s in doc.spans["metast"]] == TRIPLES


def test_the_service_and_label_studio_carry_them_both_ways(nesting, tmp_path):
    client = TestClient(app(FIXTURES / "model_v1", out=tmp_path))
    [answer] = client.post("/tag", json={"texts": [TEXT]}).json()["results"]
    assert [(s["start"], s["end"], s["label"]) for s in answer["spans"]] == TRIPLES
    asked = {"tasks": [{"id": 1, "data": {"text": TEXT}}], "label_config": config()}
    [prediction] = client.post("/predict", json=asked).json()["results"]
    regions = prediction["result"]
    assert len(regions) == len(TRIPLES)
    regions[1]["value"]["labels"] += regions.pop(2)["value"]["labels"]  # one region, two labels
    event = annotating(1, FOUND)
    event["annotation"]["result"] = regions
    send(client, event)
    assert kept(tmp_path) == [[(span.text, span.label) for span in FOUND.spans]]
    [flat] = training_texts(Store(tmp_path), [], TYPES, overlap="longest").labeled
    assert triples(flat) == TRIPLES[:1]


def test_the_page_draws_marks_within_marks(pages):
    page = pages[0]
    page.route("**/*", lambda route: route.fulfill(body=PAGE, content_type="text/html"))
    page.goto("http://metast.test/")
    page.evaluate("showSpans", {"text": TEXT, "spans": [*map(vars, FOUND.spans)]})
    assert page.text_content("#tagged") == TEXT and not page.locator("b").count()
    marks = page.locator("mark").evaluate_all("x => x.map(m => [m.textContent, m.dataset.label])")
    pieces = [["City", None], [" Hall", GENRE]]
    assert marks == [["New York City", CITY], ["New York", DAY], ["New York", GENRE], *pieces]
    assert page.locator("#rows tr").count() == len(TRIPLES)
