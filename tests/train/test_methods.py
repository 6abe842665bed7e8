"""The registry, and methods of the user's own."""

import ast
import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest
from conftest import toy_corpus

import metast
from metast import InputError, Method
from metast.engine.run import LSTM_SETTINGS
from metast.inference.settings import Settings
from metast.method.algorithm import CLASSIC_ST, hard_labels
from metast.method.plus import METAST_PLUS
from metast.train.methods import ALL_METHODS, COMMON_SETTINGS, TASK_METHODS
from metast.train.presets import BASELINE_PRESETS, resolve

SHOTS, POOL = toy_corpus(24), toy_corpus(40, seed=1)
REGISTRY, PACKAGE = ALL_METHODS | TASK_METHODS, Path(metast.__file__).parent


@pytest.fixture
def fit(encoders):
    def run(method, train=metast.fit, data=SHOTS, out=None, **changes):
        keywords = {"preset": "smoke", "encoder": encoders["bert"], "method": method, "out": out}
        return train(
            data, POOL, settings={"device": "cpu", "teacher_steps": 2} | changes, **keywords
        )

    return run


@pytest.mark.parametrize("name", REGISTRY)
def test_an_entry_lists_the_settings_that_it_reads(fit, monkeypatch, name):
    def noting(settings, key):
        caller = sys._getframe(1)
        folder = Path(caller.f_code.co_filename).parent
        training = folder.parent == PACKAGE and folder.name in (
            "engine",
            "method",
            "baselines",
            "cvt",
        )
        read.update([key.replace("adviser_names", "advisers")] if training else [])
        return object.__getattribute__(settings, key)

    read, method = set(), REGISTRY[name]
    monkeypatch.setattr(Settings, "__getattribute__", noting)
    fit(name) if name in ALL_METHODS else fit(name, metast.fit_cvt, {"ner": SHOTS})
    read &= {field.name for field in fields(Settings)}
    unused = set()  # passed along, and then without effect
    if "precision" not in method.reads:  # a BiLSTM is never recorded
        unused |= {"cuda_graphs"}
    if name not in ALL_METHODS:
        unused |= {"word_vectors"} | (set() if "lstm_size" in method.reads else set(LSTM_SETTINGS))
    if method.weighting and "acquisition_window" not in method.reads:
        unused |= {"acquisition_window"}
    # There is no adviser, list or draw here.
    absent = {"adviser_primers", "adviser_repeats", "claim_weight", "dropout_passes"}
    expected = set(method.reads) - {*COMMON_SETTINGS, *absent}
    assert read - {*COMMON_SETTINGS, *unused} == expected


def test_no_code_outside_the_registry_compares_a_methods_name():
    for path in PACKAGE.rglob("*.py"):
        tests = (x for x in ast.walk(ast.parse(path.read_bytes())) if isinstance(x, ast.Compare))
        words = {y.value for x in tests for y in ast.walk(x) if isinstance(y, ast.Constant)}
        assert not words & {*REGISTRY, "elmo"}, path


def test_a_setting_that_is_never_read_gets_a_notice(fit, caplog):
    fit("metast", meta_batches=1, mask_rate=0.2, lstm_size=4)
    assert "Settings that metast never reads: lstm_size, mask_rate." in caplog.text
    fit("bilstm", metast.fit_cvt, {"ner": SHOTS}, student_steps=2)
    assert "Settings that bilstm never reads: student_steps." in caplog.text
    caplog.clear()
    fit("metast_plus", mask_rate=0.2)
    fit(replace(CLASSIC_ST, noise=METAST_PLUS.noise), mask_rate=0.2)
    assert "never reads" not in caplog.text


def mine(run, windows, r):
    return hard_labels(run, windows, r)


@pytest.mark.parametrize("preset", BASELINE_PRESETS)
def test_your_own_method_has_the_encoder_and_budget_of_its_source(preset):
    for method in REGISTRY.values():
        ours, theirs = (
            resolve(preset, m, None, {}, (SHOTS, POOL))
            for m in (replace(method, labels=mine), method.name)
        )
        assert ours == theirs
    assert "distil" in resolve("laptop", replace(METAST_PLUS, labels=mine), None, {})[1].encoder
    assert resolve(preset, Method(), None, {})[1] == BASELINE_PRESETS[preset]


def test_your_own_method_trains_and_is_told_apart(fit, tmp_path):
    asked = []

    def counting(run, windows, r):
        asked.append(r)
        return mine(run, windows, r)

    own = replace(METAST_PLUS, labels=counting)
    tagger, usual = fit(own, out=tmp_path), fit(METAST_PLUS)
    assert asked == [1, 2] and tagger.predict(POOL) == usual.predict(POOL)
    assert (usual.record["method"], usual.record["own_code"]) == ("metast_plus", False)
    assert metast.Tagger.load(tmp_path).record["method"] == "metast_plus(labels=counting)"
    with pytest.raises(InputError, match="different method"):
        fit("metast_plus", out=tmp_path)
    fit(own, out=tmp_path)  # its code may have changed, so it trains again
    assert asked == [1, 2] * 2


@pytest.mark.parametrize("method", [mine, None, "bilstm_elmo", TASK_METHODS["bilstm_elmo"]])
def test_what_is_no_method_of_fit_is_refused(fit, method):
    with pytest.raises(InputError, match="Unknown method"):
        fit(method)


def test_fit_cvt_refuses_a_taggers_method(fit):
    with pytest.raises(InputError, match="Unknown method"):
        fit(METAST_PLUS, metast.fit_cvt, {"ner": SHOTS})


def test_labels_of_your_own_keep_the_committee_and_voters_of_your_own_replace_it(fit, encoders):
    def voters(method):
        record = fit(method, advisers=encoders["roberta"]).record
        return [row["name"] for row in record["committee"]]

    assert voters(replace(METAST_PLUS, labels=mine)) == ["the teacher", encoders["roberta"]]
    assert voters(replace(METAST_PLUS, voters=None)) == []


def test_the_command_lists_every_entry(cli):
    status, out, _ = cli("methods")
    assert status == 0 and all(f"{k} (" in out and m.summary in out for k, m in REGISTRY.items())
    assert len({method.summary for method in REGISTRY.values()}) == len(REGISTRY)


def test_ctrl_c_leaves_the_last_finished_stage_of_any_task(fit, stop, tmp_path):
    tasks = {"train": metast.fit_cvt, "data": {"ner": SHOTS}}
    whole, teacher = fit("cvt", **tasks), fit("bilstm", **tasks)
    stop.count, stop.at, stop.error = 0, 6, KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        fit("cvt", out=tmp_path, **tasks)
    partial = metast.CVTModel.load(tmp_path, device="cpu")
    assert [s.name for s in partial.history] == [s.name for s in teacher.history] == ["teacher 1"]
    assert not partial.record["finished"]
    resumed = fit("cvt", out=tmp_path, **tasks).network.state_dict()
    assert all(value.equal(resumed[k]) for k, value in whole.network.state_dict().items())
