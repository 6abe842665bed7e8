"""Scores that are fitted to labelled text, or estimated without any."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from conftest import FIXTURES, toy_corpus

import metast
from metast import Example, Span, Tagger
from metast.data.files.writing import write_jsonl
from metast.inference.estimating import GPU_FIT, LAPTOP_FIT, estimates
from metast.method.algorithm import hard_labels
from metast.method.plus import METAST_PLUS
from metast.model.primer import DISTIL, E5, LARGE


def scores(tagger, texts):
    return np.array([span.score for e in tagger.predict(texts) for span in e.spans])


def unseen(count):
    """Texts like the training texts, and none of them."""
    return [Example(f"{e.text} {n}", e.spans) for n, e in enumerate(toy_corpus(count, seed=5))]


def test_calibrate_fits_the_share_right_and_keeps_the_order(cli, model, tmp_path):
    folder, gold = shutil.copytree(model, tmp_path / "m"), unseen(400)
    halved = [e if n % 8 < 4 else Example(e.text, []) for n, e in enumerate(gold)]
    (tmp_path / "a.jsonl").write_text("\n".join(write_jsonl(halved, False)))
    before = scores(Tagger.load(folder), gold)
    status, output, _ = cli("calibrate", folder, tmp_path / "a.jsonl")
    after = scores(Tagger.load(folder), gold)
    assert status == 0 and "before" in output
    right = Tagger.load(folder).evaluate(halved).precision / 100
    assert right < 0.6 < 0.8 < before.mean() and after.mean() == pytest.approx(right, abs=0.03)
    assert (np.diff(after[before.argsort()]) >= 0).all()
    assert not any(e.spans for e in Tagger.load(folder).predict(gold, min_score=0.9))
    for name in "model.safetensors", "history.json", "README.md":
        assert (folder / name).read_bytes() == (model / name).read_bytes()

    record = json.loads((folder / "metast.json").read_text())
    (folder / "metast.json").write_text(json.dumps(record | {"calibration": {"slope": -1}}))
    with pytest.raises(metast.InputError, match="damaged"):
        Tagger.load(folder)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (toy_corpus(60), "trained on these"),
        (toy_corpus(60)[::-1], "trained on these"),
        ([Example(e.text + " ", e.spans) for e in toy_corpus(60)[5:45]], "trained on these"),
        (toy_corpus(60) + unseen(4), "takes 20"),
        ([Example(e.text, [Span(0, 2, "verb")]) for e in unseen(60)], "share no type"),
    ],
)
def test_calibrating_needs_enough_new_texts_of_the_models_types(model, texts, message):
    with pytest.raises(metast.InputError, match=message):
        Tagger.load(model).calibrate(texts)


def fitted(model, texts):
    tagger = Tagger.load(model)
    tagger.calibrate(texts)
    return tagger.record["calibration"]


def test_training_texts_among_new_ones_change_nothing(model):
    new = [e if n % 8 < 4 else Example(e.text, []) for n, e in enumerate(unseen(80))]
    assert fitted(model, toy_corpus(60) + new) == pytest.approx(fitted(model, new))


def test_a_type_that_the_file_never_marks_does_not_lower_the_scores(model, caplog):
    cities = [Example(e.text, [s for s in e.spans if s.label == "city"]) for e in unseen(80)]
    tagger = Tagger.load(model)
    tagger.calibrate(cities)
    assert scores(tagger, cities).mean() > 0.9 and "day-of.week, music genre" in caplog.text


def test_a_released_model_refuses_its_training_texts_in_another_order():
    with pytest.raises(metast.InputError, match="trained on these"):
        Tagger.load(FIXTURES / "ad27d7f/model").calibrate(toy_corpus(24)[::-1])


def test_many_labels_keep_their_scores():
    assert estimates({"committee": 0.9, "mentions": 300}, True) == {}


@pytest.mark.parametrize(
    ("student", "adviser", "fit", "estimated"),
    [
        (DISTIL, E5, LAPTOP_FIT, True),
        (E5, DISTIL, LAPTOP_FIT, True),
        (LARGE, E5, GPU_FIT, True),
        (LARGE, DISTIL, GPU_FIT, False),
        (E5, LARGE, LAPTOP_FIT, False),
    ],
)
def test_each_presets_committee_has_its_own_fit(make_run, student, adviser, fit, estimated):
    primed = {"primer": "bundled", "adviser_primers": "bundled"}
    run = make_run()
    run = replace(run, settings=replace(run.settings, encoder=student, advisers=adviser, **primed))
    found = METAST_PLUS.calibration(run, "gpu", {"committee": fit.agreement, "mentions": 20})
    assert found["calibration"] == {"slope": fit.slope, "shift": fit.shift}
    assert found.get("expected_f1", {}).get("f1") == (fit.f1 if estimated else None)


def test_labels_of_your_own_keep_the_defaults_calibration(encoders):
    settings = {"teacher_steps": 2, "student_steps": 2, "device": "cpu"}
    given = {"preset": "laptop", "encoder": encoders["bert"], "settings": settings}
    mine = replace(METAST_PLUS, labels=hard_labels)
    tagger = metast.fit(toy_corpus(24), toy_corpus(40, seed=1), method=mine, **given)
    assert tagger.record["calibration"]["slope"] == LAPTOP_FIT.slope


def test_a_run_saves_its_estimates_and_reports_them(encoders, tmp_path):
    method = replace(METAST_PLUS, calibration=lambda run, preset, found: estimates(found, True))
    settings = {"advisers": encoders["roberta"], "teacher_steps": 40, "teacher_lr": 5e-3}
    given = {"preset": "smoke", "encoder": encoders["bert"], "settings": settings}
    metast.fit(toy_corpus(24), toy_corpus(40, seed=1), out=tmp_path, method=method, **given)
    tagger = Tagger.load(tmp_path)
    assert f"about {tagger.record['expected_f1']['f1']:.0f}" in tagger.report.html
    mapped, line = scores(tagger, toy_corpus(8)), tagger.record.pop("calibration")
    odds = 1 / (1 / scores(tagger, toy_corpus(8)) - 1)
    assert len(odds) and line["slope"] == LAPTOP_FIT.slope
    assert np.allclose(mapped / (1 - mapped), odds ** line["slope"] * np.exp(line["shift"]))
