"""Nested, crossing and same-bounds spans, and parts of words: read, written, checked and shown."""

import io
import json
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metast import Example, InputError, Span, read
from metast.data.checking import check, conflicting_texts, inconsistent_phrases
from metast.data.example import crosses, inner, is_flat, outermost
from metast.data.files.source import Source
from metast.data.files.writing import WRITERS, write_conll
from metast.data.formats.docbin import docbin_bytes, read_docbin
from metast.data.partial import UNKNOWN, filled
from metast.data.tags import spans_to_tags, split_words, tags_to_spans
from metast.data.tasks.files import read_sentences
from metast.data.tasks.sentences import Task
from metast.knowledge.weak import read_weak

TEXT = "the Bank of England met"
BANK = Example(TEXT, [(4, 19, "ORG"), (12, 19, "LOC")])
DOSE = (26, 28, "amount"), (28, 30, "unit")
TANGLE = Example(
    "😀 New York City Hall gave 10mg",
    [(2, 15, "city"), (2, 10, "state"), (2, 10, "team"), (11, 20, "site"), *DOSE],
)
WORDS = TEXT.split()
OUTER, INNER = ["O", "B-ORG", "I-ORG", "I-ORG", "O"], ["O", "O", "O", "B-LOC", "O"]
SPANS = [{"start": s.start, "end": s.end, "label": s.label} for s in BANK.spans]
TRIPLES = [[s.start, s.end, s.label] for s in BANK.spans]
REGIONS = [{"value": span | {"labels": [span["label"]]}} for span in SPANS]


def rows(*columns, gap="\t"):
    return "".join(gap.join(row) + "\n" for row in zip(*columns, strict=True))


def webanno():
    marks = ["_", "ORG[1]", "ORG[1]", "ORG[1]|LOC[2]", "_"]
    places = [f"{i}-{j}" for i, j in split_words(TEXT)]
    head = f"#FORMAT=WebAnno TSV 3.3\n#T_SP=webanno.custom.Name|value\n\n#Text={TEXT}\n"
    return head + rows([f"1-{n}" for n in range(1, 6)], places, WORDS, marks)


FILES = {
    "ours.jsonl": {"text": TEXT, "spans": SPANS},
    "doccano.jsonl": {"text": TEXT, "label": TRIPLES},
    "prodigy.jsonl": {"text": TEXT, "spans": SPANS, "answer": "accept", "_input_hash": 1},
    "studio.json": [{"data": {"text": TEXT}, "annotations": [{"result": REGIONS}]}],
    "gliner.json": [{"tokenized_text": WORDS, "ner": [[1, 3, "ORG"], [3, 3, "LOC"]]}],
    "strings.jsonl": {"text": TEXT, "entities": {"LOC": ["England"], "ORG": ["Bank of England"]}},
    "fields.jsonl": {"tokens": WORDS, "ner_tags": OUTER, "nested_ner_tags": INNER},
    "columns.conll": rows(WORDS, OUTER, INNER),
    "inner_first.conll": rows(WORDS, INNER, OUTER, gap=" "),
    "stacked.conll": rows(WORDS, ["O", "B-ORG", "I-ORG", "L-ORG|U-LOC", "O"]),
    "hipe.tsv": "TOKEN\tNE-COARSE-LIT\tNE-NESTED\n" + rows(WORDS, OUTER, INNER),
    "words.csv": "word,tag,inner tag\n" + rows(WORDS, OUTER, INNER, gap=","),
    "sentences.csv": f"text,tags,nested\n{TEXT},{' '.join(OUTER)},{' '.join(INNER)}\n",
    "webanno.tsv": webanno(),
    "pubtator.txt": f"1|t|{TEXT}\n1\t4\t19\tBank of England\tORG\n1\t12\t19\tEngland\tLOC\n",
    "brat.ann": "T1\tORG 4 19\tBank of England\nT2\tLOC 12 19\tEngland\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "brat.txt").write_text(TEXT)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def named(example):
    return [(span.text, span.label) for span in example.spans]


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_every_span_unless_a_rule_is_chosen(saved, name, caplog):
    file = saved(name, FILES[name])
    assert read(file)[0].spans == read(file, overlap="keep")[0].spans == BANK.spans
    assert "dropped" not in caplog.text
    assert read(file, overlap="longest")[0].spans == BANK.spans[:1]
    assert "--overlap longest (LOC 1): 1; the whole type 'LOC' is gone" in caplog.text


def test_a_rule_applies_to_examples_and_names_only_a_type_that_is_gone(caplog):
    examples = read([BANK, Example("England", [(0, 7, "LOC")])], overlap="longest")
    assert examples[0].spans == BANK.spans[:1]
    assert "(LOC 1)" in caplog.text and "gone" not in caplog.text


def test_a_column_is_nested_entities_only_if_nothing_says_otherwise(saved):
    words, outer = [*WORDS, "Ann"], [*OUTER, "B-PER"]
    guesses = saved("a.conll", rows(words, outer, [*INNER, "B-PER"]))
    assert named(read(guesses)[0]) == [("Bank of England", "ORG"), ("Ann", "PER")]
    assert len(read(guesses, tag_column="2,3")[0].spans) == 3
    assert named(read(saved("b.conll", FILES["columns.conll"]), tag_column=3)[0]) == named(BANK)[1:]
    negation = saved("c.jsonl", {"tokens": WORDS, "ner_tags": OUTER, "negation": INNER})
    assert read(negation)[0].spans == BANK.spans[:1]
    with pytest.raises(InputError, match="no column '9'"):
        read(guesses, tag_column="2,9")


def test_strings_are_placed_inside_others_only_where_they_must_be():
    def placed(text, *pairs):
        return [(s.start, s.label) for s in read([{"text": text, "entities": pairs}])[0].spans]

    paper, city = ("Oslo Times", "ORG"), ("Oslo", "LOC")
    assert placed("Oslo Times, Oslo", paper, city) == [(0, "ORG"), (12, "LOC")]
    assert placed("Oslo Times, Oslo", paper, city, city) == [(0, "ORG"), (0, "LOC"), (12, "LOC")]
    assert placed("to Oslo", city, ("Oslo", "team")) == [(3, "LOC"), (3, "team")]


def test_a_space_or_a_second_score_makes_no_overlap():
    spans = [(0, 4, "colour"), (3, 8, "make"), (4, 8, "make")]
    assert named(read([("red Fiat", spans)])[0]) == [("red", "colour"), ("Fiat", "make")]
    twice = [SPANS[0] | {"score": 0.9}, SPANS[0] | {"score": 0.2}]
    assert [span.score for span in read([{"text": TEXT, "spans": twice}])[0].spans] == [0.9]


def test_annotators_need_agree_only_on_what_the_rule_keeps():
    works = [{"completed_by": n, "result": REGIONS[:n]} for n in (1, 2)]
    tasks = [{"data": {"text": TEXT}, "annotations": works}]
    assert read(tasks, overlap="longest")[0].spans == BANK.spans[:1]
    with pytest.raises(InputError, match="disagree"):
        read(tasks)


@pytest.mark.parametrize("options", [{}, {"overlap": "keep"}])
@pytest.mark.parametrize("item", [BANK, FILES["strings.jsonl"]])
def test_weak_labels_stay_flat(item, options):
    weak = read_weak([item], ["LOC", "ORG"], options)
    assert weak.examples[0].spans == BANK.spans[:1]
    assert weak.dropped == {"overlapping spans dropped": 1}


def test_a_number_and_its_unit_are_read_apart():
    doses = [(f"Take {n}g", [(5, 6, "amount"), (6, 7, "unit")]) for n in range(4)]
    assert named(read(doses)[3]) == [("3", "amount"), ("g", "unit")]


@pytest.mark.parametrize("to", ["jsonl", "doccano", "label-studio"])
@pytest.mark.parametrize("tokens", [None, TANGLE.text.split()])
def test_what_is_written_reads_back_equal(saved, to, tokens):
    examples = [Example(TANGLE.text, TANGLE.spans, tokens), BANK]
    file = saved("out.json", "\n".join(WRITERS[to](examples, False)))
    assert [e.spans for e in read(file)] == [TANGLE.spans, BANK.spans]


def test_a_spacy_file_holds_them_all():
    partly = Example(TEXT, BANK.spans, meta={UNKNOWN: [[20, 23]]})
    examples = [
        TANGLE,
        partly,
        Example("to Oslo", [(3, 7, "LOC")]),
        Example("no", []),
        Example("?"),
    ]
    back = read_docbin(Source("a.spacy", io.BytesIO(docbin_bytes(examples))))
    assert [(e.spans, e.meta) for e in back] == [(e.spans, e.meta) for e in examples]


def test_conll_has_the_outermost_and_says_what_it_lost(saved, caplog):
    [back] = read(saved("a.conll", "\n".join(write_conll([TANGLE], False))))
    assert named(back) == [("New York City", "city"), ("10", "amount"), ("mg", "unit")]
    assert "(state 1, team 1, site 1): 3" in caplog.text and "moved" not in caplog.text
    lines = [*write_conll([Example(TANGLE.text, TANGLE.spans, TANGLE.text.split())], True)]
    assert lines[-2] == "10mg\tB-amount"
    assert "site 1, unit 1): 4" in caplog.text and "tokens (amount 1): 1" in caplog.text


def test_cross_view_training_takes_the_outermost_and_says_so(saved, caplog):
    [sentence] = read_sentences(saved("a.jsonl", FILES["ours.jsonl"]), Task("ner", "spans"), {})
    assert sentence.labels == OUTER and "one tag (LOC 1): 1" in caplog.text


def test_check_counts_overlaps_and_finds_no_false_slips():
    report = check([TANGLE, TANGLE], "jsonl")
    assert "Overlapping spans: 4 nested, 2 crossing" in report and "different ways" not in report
    assert "Overlapping" not in check([Example(TEXT, BANK.spans[:1])], "jsonl")
    assert conflicting_texts([BANK, Example(TEXT, BANK.spans[:1])]) == [TEXT]
    assert not inconsistent_phrases([TANGLE, Example("Hall", [(0, 4, "person")])])


def test_guesses_fill_a_text_in_layers_only_where_spans_nest():
    firm, place = BANK.spans
    assert filled(Example(TEXT, [firm]), [place]).spans == [firm]
    assert filled(Example(TEXT, [firm]), [place], nested=True) == BANK
    assert filled(Example(TEXT, []), BANK.spans, nested=True) == BANK
    assert filled(Example(TEXT, []), [firm, Span(4, 19, "team")]).spans == [firm]
    assert filled(BANK, [Span(0, 8, "X"), Span(12, 19, "Y")]) == BANK


class Marks(HTMLParser):
    """The text of a highlighted example, and the characters under each colour."""

    def __init__(self, html):
        super().__init__()
        self.text, self.labels, self.open, self.under = "", [], [], {}
        self.feed(html.replace(" <small>", "<small>"))

    def handle_starttag(self, tag, attributes):
        self.open.append((tag, dict(attributes).get("style", "").split(";")[0]))

    def handle_endtag(self, tag):
        assert self.open.pop()[0] == tag

    def handle_data(self, data):
        if self.open[-1][0] == "b":
            return self.labels.append((len(self.text), data))
        for _, colour in self.open[1:]:
            self.under.setdefault(colour, set()).update(
                len(self.text) + n for n in range(len(data))
            )
        self.text += data


@given(st.lists(st.sets(st.integers(0, 6), min_size=2, max_size=2).map(sorted), max_size=4))
def test_any_spans_are_shown_whole_and_tagged_without_crumbs(bounds):
    example = Example("<>&'\"/", [(i, j, f"<i>{n}") for n, (i, j) in enumerate(bounds)])
    shown = Marks(example._repr_html_())
    assert shown.text == example.text and not shown.open
    assert sorted(shown.labels) == sorted((span.end, span.label) for span in example.spans)
    assert sorted(map(sorted, shown.under.values())) == sorted([*range(*x)] for x in bounds)
    words, outer = split_words(example.text), outermost(example.spans)
    assert (
        Example(example.text, tags_to_spans(words, spans_to_tags(words, example.spans))).spans
        == outer
    )
    assert is_flat(outer) and {*outer, *inner(example.spans)} == {*example.spans}
    assert not any(crosses(a, b) for a in outer for b in outer)
