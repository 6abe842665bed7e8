"""Corpora by name, and the grid runner."""

import gzip
import hashlib
import json
import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from statistics import mean
from threading import Thread

import pytest
from conftest import ROOT, toy_corpus

from metast import Example, InputError, Span
from metast.data import benchmarks
from metast.data.benchmarks import ENGLISH, OTHER_FIELDS, Benchmark, by_language, read_part, sources
from metast.data.corpora import Split
from metast.data.files.writing import write_conll
from metast.experiments.runner import calibration, stored, task_settings
from metast.experiments.tables import measured, summary
from metast.train.methods import ALL_METHODS
from metast.train.presets import resolve

TRAIN = toy_corpus(60)
PARTS = {"train": TRAIN, "shot10": TRAIN[:12], "dev": toy_corpus(8, 1), "test": toy_corpus(12, 2)}
FILES = {part: "\n".join(write_conll(found, False)).encode() for part, found in PARTS.items()}


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A local server that stands in for the pinned origin."""
    folder = tmp_path / "upstream"
    (folder / "toy").mkdir(parents=True)
    for part, data in FILES.items():
        (folder / "toy" / part).write_bytes(data)
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    )
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("METAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(benchmarks, "ORIGIN", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(
        benchmarks,
        "sources",
        lambda _, part: [(f"toy/{part}", hashlib.sha256(FILES[part]).hexdigest())],
    )
    yield folder / "toy"
    server.shutdown()
    server.server_close()


@pytest.fixture
def data_dir(tmp_path):
    (tmp_path / "data" / "toy").mkdir(parents=True)
    for part, data in FILES.items():
        (tmp_path / "data" / "toy" / f"{part}.txt.gz").write_bytes(gzip.compress(data))
    return tmp_path / "data"


@pytest.mark.parametrize("corpus", ENGLISH)
def test_every_part_has_a_pinned_source(corpus):
    bundled = {"train", "dev", "test", "shot10"} if corpus == "snips" else set()
    for part in {"train", "dev", "test", "shot5", "shot10", "shot20", "shot100"} - bundled:
        assert {len(sha256) for _, sha256 in sources(corpus, part)} == {64}


def test_a_corpus_is_downloaded_once_and_its_terms_shown(upstream, caplog):
    data = Benchmark("conll03_en").load()
    assert [len(x) for x in (data.shots, data.pool, data.dev, data.test)] == [12, 48, 8, 12]
    assert {e.spans for e in data.pool} == {None} and "Reuters" in caplog.text
    for file in upstream.iterdir():
        file.unlink()
    assert Benchmark("conll03_en").load() == data


@pytest.mark.parametrize("fault", ["SHA256", "404"])
def test_a_bad_download_is_refused_and_not_kept(upstream, tmp_path, fault):
    (upstream / "train").write_text("a O\n") if fault == "SHA256" else (upstream / "train").unlink()
    with pytest.raises(InputError, match=f"{fault}.*--data-dir"):
        Benchmark("mit_movie").load()
    assert not (tmp_path / "cache" / "toy" / "train").exists()


@pytest.mark.parametrize("corpus", OTHER_FIELDS)
def test_another_field_needs_a_data_folder_and_shows_its_terms(corpus, cli, data_dir, caplog):
    status, _, said = cli("benchmark", "run", "--corpus", corpus, "--results", data_dir / "rows")
    assert status == 2 and "--data-dir" in said and f"DIR/{corpus}" in said
    (data_dir / "toy").rename(data_dir / corpus)
    caplog.clear()
    assert len(Benchmark(corpus).load(data_dir).shots) == 12 and "et al." in caplog.text


def test_our_own_draws_are_seeded(data_dir):
    first, again, other = (Benchmark("toy", 2, draw).load(data_dir) for draw in (1, 1, 2))
    assert first == again != other and (len(first.shots), len(first.pool)) == (6, 54)
    assert len(Benchmark("toy", 7, draw=0, total=True).load(data_dir).shots) == 7


def test_a_grid_appends_a_row_a_run_and_skips_finished_cells(cli, data_dir, encoders, tmp_path):
    results = tmp_path / "results.jsonl"
    run = ("benchmark", "run", "--corpus", "toy", "--data-dir", data_dir, "--results", results)
    run += (
        "--preset",
        "smoke",
        "--set",
        f"encoder={encoders['bert']}",
        "--set",
        "teacher_steps=90",
    )
    assert cli(*run, "--method", "supervised")[0] == 0
    first = results.read_text()
    results.write_text(first.rstrip())  # as some editors save it
    status, out, _ = cli(*run, "--method", "supervised,metast_plus", "--seed", "0", "--seed", "1")
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    assert status == 0 and results.read_text().startswith(first) and len(out.splitlines()) == 4
    assert [(r["method"], r["seed"]) for r in rows] == [
        (m, s) for m in ("supervised", "metast_plus") for s in (0, 1)
    ]
    assert all(r["f1"] > 0 and r["hardware"] and r["settings"]["teacher_steps"] == 90 for r in rows)
    cli(
        *run,
        "--method",
        "supervised",
        "--set=teacher_lr=1e-3",
        "--set=rounds=2",
        "--set=device=cpu",
    )
    [row] = map(json.loads, results.read_text().splitlines()[4:])
    assert list(row["changes"]) == ["encoder", "teacher_steps", "teacher_lr"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "supervised,magic"], "Unknown method"),
        (["--shots", "10,7"], "--draw"),
        (["--shots", "ten"], "whole numbers"),
        (["--total"], "--draw"),
        (["--split", "train"], "Unknown --split"),
        (["--corpus", "absent"], "no file"),
        (["--results", __file__], "Cannot read the results"),
        (["--results", "/no/such/folder/results.jsonl"], "Cannot write"),
    ],
)
def test_a_mistake_in_a_grid_shows_before_any_training(cli, data_dir, tmp_path, flags, message):
    run = ("benchmark", "run", "--corpus", "toy", "--data-dir", data_dir, "--preset", "smoke")
    status, out, err = cli(*run, "--results", tmp_path / "r.jsonl", *flags)
    assert (status, out) == (2, "") and message in err and not (tmp_path / "r.jsonl").exists()


def test_calibration_pairs_each_tenths_score_with_its_precision():
    gold = Example("Oslo", [Span(0, 4, "city")])
    found = [Example("Oslo", [Span(0, 4 - (n < 3), "city", score=n / 20)]) for n in range(20)]
    tenths = calibration([(gold, example) for example in reversed(found)])
    assert tenths[:3] == [[0.025, 0], [0.125, 0.5], [0.225, 1]] and calibration([]) == []


@pytest.fixture
def polyglot(data_dir):
    """Two languages; the second's test tags are all of a type that no shot has."""
    for language in "aa", "bb":
        (data_dir / "two" / language).mkdir(parents=True)
        for part in "train", "dev", "test":
            data = FILES[part]
            if (language, part) == ("bb", "test"):
                data = re.sub(rb"([BI])-.*", rb"\1-other", data)
            (data_dir / "two" / language / f"{part}.txt.gz").write_bytes(gzip.compress(data))
    return data_dir


def test_each_language_has_its_shots_and_its_score(cli, polyglot, encoders, tmp_path):
    shots = by_language(Benchmark("two", 2, draw=0).load(polyglot).shots)
    assert {language: len(found) for language, found in shots.items()} == {"aa": 6, "bb": 6}
    run = ("benchmark", "run", "--corpus", "two", "--data-dir", polyglot, "--preset", "smoke")
    run += ("--set", f"encoder={encoders['bert']}", "--method", "supervised", "--draw", 0)
    assert cli(*run, "--set", "teacher_lr=1e-2", "--results", tmp_path / "r")[0] == 0
    row = json.loads((tmp_path / "r").read_text())
    assert row["languages"]["aa"] > row["f1"] > row["languages"]["bb"] == 0


def test_the_authors_combined_files_are_cut_into_languages(data_dir):
    (file := data_dir / "conll_multi" / "shot5.txt.gz").parent.mkdir()
    file.write_bytes(gzip.compress("".join(f"w{n} O\n\n" for n in range(80)).encode()))
    found = by_language(read_part("conll_multi", "shot5", data_dir))
    assert {k: v[0].text for k, v in found.items()} == dict(
        zip(["de", "en", "es", "nl"], ["w0", "w20", "w40", "w60"], strict=True)
    )
    file.write_bytes(gzip.compress(FILES["train"]))
    with pytest.raises(InputError, match="has 60 sentences, where the authors' has 80"):
        read_part("conll_multi", "shot5", data_dir)


def test_downloaded_dev_and_test_sets_do_not_overlap(tmp_path, monkeypatch):
    (file := tmp_path / "dev").write_text("".join(f"w{n}\tO\n\n" for n in range(450)))
    monkeypatch.setattr(benchmarks, "download", lambda path, sha256: file)
    dev, test = (by_language(read_part("wikiann_multi", part)) for part in ("dev", "test"))
    assert len(dev) == len(test) == 29 and (len(dev["he"]), len(test["he"])) == (100, 300)
    assert len({e.text for e in dev["he"] + test["he"]}) == 400


def test_a_task_changes_the_preset_and_the_user_has_the_last_word(polyglot):
    def changes(task, preset, data=None, **mine):
        return task_settings(task, data or task.load(polyglot), "metast", preset, mine)

    english, whole = Split(TRAIN, [], [], []), Benchmark("toy", None)
    assert changes(Benchmark("mit_restaurant"), "paper", english)["meta_batch"] == 16
    assert changes(Benchmark("mit_restaurant"), "laptop", english) == {}
    assert "multilingual" in changes(Benchmark("two", draw=0), "auto", device="cpu")["encoder"]
    assert changes(Benchmark("two", draw=0), "laptop", encoder="mine") == {"encoder": "mine"}
    assert (len(whole.load(polyglot).shots), whole.load(polyglot).pool) == (60, [])
    assert changes(whole, "smoke", teacher_batch=10)["teacher_steps"] == 18


def test_a_row_from_before_a_setting_existed_is_not_run_again(cli, data_dir, encoders, tmp_path):
    run = ("benchmark", "run", "--corpus", "toy", "--data-dir", data_dir, "--preset", "smoke")
    run += ("--set", f"encoder={encoders['bert']}", "--method", "supervised", "--shots", "all")
    cli(*run, "--results", results := tmp_path / "r")
    row = json.loads(results.read_text())
    assert (row["shots"], row["settings"].pop("best_paths")) == (None, 3)
    results.write_text(json.dumps(row))
    assert cli(*run, "--results", results)[0] == 0 and json.loads(results.read_text()) == row


def test_each_results_changes_give_the_settings_that_it_was_run_with():
    task = Benchmark("snips")
    data = task.load()
    rows = [row for row in stored("results") if (row["corpus"], row["shots"]) == ("snips", 10)]
    assert {row["method"] for row in rows} >= {"metast", "metast_plus"}
    for row in rows:
        method, preset = row["method"], row["preset"]
        changes = task_settings(task, data, method, preset, row["changes"])
        _, today = resolve(preset, method, None, changes, (data.shots, data.pool))
        used = {"pseudo_labels": "argmax", **row["settings"]}  # older rows had no other
        read = used.keys() & set(ALL_METHODS[method].reads)
        assert {key: getattr(today, key) for key in read} == {key: used[key] for key in read}


def test_the_readme_repeats_the_stored_scores():
    readme = (ROOT / "README.md").read_text("utf-8")
    rows = stored("results")
    cells = [measured(rows, corpus=corpus, method="metast_plus") for corpus in ENGLISH]
    assert {len(cell) for cell in cells} == {3} and "no dev set and three seeds" in readme
    line = " | ".join([*map(summary, cells), f"{mean(map(mean, cells)):.1f}"])
    assert re.search(rf"^\| `metast_plus`[^|]*\| {re.escape(line)} \|$", readme, re.M)
    plain = mean(mean(measured(rows, corpus=x, method="supervised")) for x in ENGLISH)
    assert f"plain fine-tuning averages {plain:.1f}," in readme
    compared = {"study": "labels", "labels": "argmax"}
    argmax = [row for row in stored("studies") if compared.items() <= row.items()]
    both = [row for row in argmax if row["corpus"] in ("mit_movie", "mit_restaurant")]
    weighted, uniform = (
        [row["curve"][-1][2] for row in both if row["run"] == run]
        for run in ("metast", "metast_no_reweighting")
    )
    assert len(weighted) == len(uniform) == 6
    assert f"gains {mean(weighted) - mean(uniform):.1f} from them" in readme
