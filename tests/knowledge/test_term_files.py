"""Reading term lists."""

import json

import pandas as pd
import pytest

from metast import InputError
from metast.knowledge.term_files import read_terms
from metast.knowledge.type_names import read_types

TABLE = 'term,label\nOslo,city\n"Smith, J.",person\n'


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Our terms\n\n" + TABLE + ",\n\n",
        "sep=;\nLabel;Term;Note\ncity;Oslo;x\nperson;Smith, J.;\n",
        "term\tlabel\nOslo \t city\nSmith, J.\tperson",
        TABLE + TABLE,
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    (file := tmp_path / "terms.csv").write_bytes(content.encode())
    assert read_terms(file).listed == {"city": ["Oslo"], "person": ["Smith, J."]}


def test_a_workbook_and_a_plain_list(tmp_path):
    pd.DataFrame({"term": ["Oslo", 747], "label": ["city", "plane"]}).to_excel(tmp_path / "a.xlsx")
    (tmp_path / "b=c.csv").write_text('term\n"Smith, J."\n\nDoe, A.,,\n')
    terms = read_terms([tmp_path / "a.xlsx", f"Person={tmp_path}/b=c.csv"], types=["PER"])
    assert terms.listed == {"city": ["Oslo"], "plane": ["747"], "PER": ["Smith, J.", "Doe, A."]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "regex,label\nok,x\n(oops,x\n",
            r"a.csv, line 3: the pattern '\(oops' is not valid",
        ),
        ("a.csv", "regex,label\n((a{999}){999}){999},x\n", "line 2: .* too large"),
        ("a.csv", "term,label\nOslo\n", "line 2: 'Oslo' has no label"),
        ("a.csv", "term,label\nSmith, J.,person\n", "line 2: the row has more cells"),
        ("a.csv", 'term,label\n"12 inch,size\n14",size\n', "line 2: the term runs over"),
        ("a.csv", "Oslo,city\n", "no line names the columns"),
        ("a.csv", "term,label\n", "lists no term"),
        ("a.jsonl", '\n{"label": "x", "pattern": [{"POS": "NOUN"}]}', "line 2: .* POS.* LOWER"),
        ("a.jsonl", '{"label": "x"', "line 1"),
    ],
)
def test_a_bad_list_is_refused_with_its_line(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_terms(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Norway\nSri Lanka\n"),
        ("a.txt", "Countries:\n- Norway\n- Sri Lanka\n"),
        ("a.md", "# Countries\n\n1. Norway\n2. Sri Lanka\n"),
        ("a.txt", '"Norway",\n"Sri Lanka",\n'),
        ("a.lst", "Norway:code=NO:kind=state\nSri Lanka:code=LK:kind=state\n"),
        ("a.lst", "Norway\tcode=NO\nSri Lanka\n"),
        ("a.csv", "name,population\nNorway,700000\nSri Lanka,9000000\n"),
        ("a.txt", "name, population\nNorway, 700000\nSri Lanka, 9000000\n"),
        ("a.csv", "Our list;;\n\nCode;Countries;Name of capital\nNO;Norway;Oslo\nLK;Sri Lanka;\n"),
        ("a.tsv", "id\tterm\n1\tNorway\n2\tSri Lanka\n"),
        ("a.md", "| Name | Code |\n|---|---|\n| Norway | NO |\n| Sri Lanka | LK |\n"),
        ("a.csv", "Country\nNorway\nSri Lanka\n"),
        ("a.csv", "Our report\n\nname\nNorway\nSri Lanka\n"),
        ("a.csv", "```csv\nname\nNorway\nSri Lanka\n```\n"),
        ("a.csv", "Norway;;\nSri Lanka;;\n"),
        ("a.json", '[\n"Norway",\n"Sri Lanka"\n]\n'),
        ("a.txt", '["Norway", "Sri Lanka"]'),
        ("a.txt", "['Norway', 'Sri Lanka']"),
        ("a.json", '{"countries": ["Norway", "Sri Lanka"]}'),
        ("a.json", '[{"name": "Norway", "code": "NO"}, {"name": "Sri Lanka"}]'),
        ("a.jsonl", '"Norway"\n{"label": "COUNTRY", "pattern": "Sri Lanka"}\n'),
    ],
)
def test_the_terms_of_one_type_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_terms(f"country={tmp_path / name}").listed == {"country": ["Norway", "Sri Lanka"]}


@pytest.mark.parametrize(
    "rows",
    [
        "Shell,70\nEquinor,30\nTotal,100",
        'Shell,"$1,200.5"\nEquinor,$300\nGrand Total,"$1,500.50"',
        'Shell,"1.200,5"\nEquinor,"0,25"\nTOTAL:,"1.200,75"',
        "Shell,NL\nEquinor,NO\nTotal,2",
        "Shell,70\nEquinor,30\nSubtotal,100\nShell,1\nShell,4\nSubtotal,5\nTotal,105",
    ],
)
def test_a_row_of_totals_is_no_term(tmp_path, rows, caplog):
    (file := tmp_path / "a.csv").write_text(f"name,other\n{rows}\n")
    assert set(read_terms(f"firm={file}").listed["firm"]) == {"Shell", "Equinor"}
    assert "rows of totals skipped" in caplog.text


def test_a_row_of_totals_in_a_workbook_or_among_types(tmp_path):
    table = {"term": ["Oslo", "Lima", "Total"], "label": ["city", "city", ""], "n": [4, 5, 9]}
    pd.DataFrame(table).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_terms(tmp_path / "a.xlsx").listed == {"city": ["Oslo", "Lima"]}
    (tmp_path / "a.csv").write_text("name,description,n\ncity,a town,4\nday,a date,5\nTotal,,9\n")
    assert [*read_types(tmp_path / "a.csv")] == ["city", "day"]


@pytest.mark.parametrize("others", ["70 30 90", "1 2 3", "0 1 2", "0 0 0", "NL NO FR"])
def test_a_firm_may_be_called_total(tmp_path, others):
    firms = ["Shell", "Equinor", "Total"]
    rows = map(",".join, zip(firms, others.split(), strict=True))
    (file := tmp_path / "a.csv").write_text("\n".join(["name,other", *rows]))
    assert read_terms(f"firm={file}").listed == {"firm": firms}


@pytest.mark.parametrize(
    "terms",
    [
        ["Smith, J.", "Doe, A."],
        ["1,2-dichloroethane", "N,N-dimethylformamide"],
        ["1. FC Köln", "1. FC Nürnberg"],
        ["[24]7.ai", "Mission: Impossible", "AT&T", "https://example.org/?a=1&b=2"],
        ['"Weird Al" Yankovic', "Name"],
    ],
)
def test_terms_that_only_look_like_something_else(tmp_path, terms):
    (tmp_path / "a.txt").write_text("\n".join(terms), encoding="utf-8")
    assert read_terms(f"x={tmp_path}/a.txt").listed == {"x": terms}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Norway,700000\nPeru,9000000\n", r"columns, as in \['Norway', '700000'\]"),
        ("a.csv", 'name\n"Norway\nPeru"\n', "line 2: the term runs over"),
        ("a.txt", "NO\tNorway\nPE\tPeru\n", "columns"),
        ("a.txt", "Norway, Peru, Chad, Mali\n", "one term a line"),
        ("a.csv", "term,label\nOslo,city\n", "its own labels"),
        ("a.json", '{"city": ["Oslo"], "river": ["Elbe"]}', "its own labels"),
        ("a.jsonl", '{"label": "city", "pattern": "Oslo"}', "its own labels"),
        ("a.json", '[\n"Norway",\n"Pe', "not complete JSON"),
        ("a.xml", '<?xml version="1.0"?>\n<list>Norway</list>', "XML"),
    ],
)
def test_what_is_not_a_list_of_one_type_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_terms(f"country={tmp_path / name}")


@pytest.mark.parametrize(
    "value",
    [
        {"city": ["New York"], "river": ["Elbe"]},
        [{"label": "city", "pattern": "New York"}, {"Type": "river", "term": "Elbe"}],
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_with_its_own_types(tmp_path, value, indent):
    (file := tmp_path / "a.json").write_text(json.dumps(value, indent=indent))
    assert read_terms(file).listed == {"city": ["New York"], "river": ["Elbe"]}


def test_spellings_of_one_label_are_one_type():
    given = {"CITY": ["Oslo"], "city": ["Lima"], "B-PER": ["Ann"], "HER2-": ["negative"]}
    expected = {"CITY": ["Oslo", "Lima"], "PER": ["Ann"], "HER2-": ["negative"]}
    assert read_terms(given, ["PER", "HER2+"]).listed == expected


def test_a_notice_says_what_became_of_a_group(tmp_path, caplog):
    (file := tmp_path / "a.csv").write_text("regex,label\nsnow no ([0-9]+),id\n(A|B)-\\d,id\n")
    assert [match[:2] for match in read_terms(file).find("snow no 4471")] == [(8, 12)]
    assert "one group is the entity" in caplog.text and "whole match is the entity" in caplog.text
