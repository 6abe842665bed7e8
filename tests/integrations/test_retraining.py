"""Retraining: what a new model keeps, when it goes into service, and restarts."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from urllib.request import urlopen

import pytest
from conftest import FIXTURES, toy_corpus
from fastapi.testclient import TestClient
from studio import LEFT, MODEL, PREDICT, SENT, SETUP, TYPES, annotating, finished, kept, send

from metast import Example, Span, Tagger
from metast.data.corpora import read_snips
from metast.data.partial import UNMARKED
from metast.integrations import app, retraining, updating
from metast.integrations.recipe import Job, Refusal, checked_recipe

TRAIN = {"action": "START_TRAINING"}
SETTINGS = {"teacher_steps": 60, "teacher_lr": 5e-3}
POOL = [example.text for example in toy_corpus(1000, seed=7)]
QUICK = {"method": "supervised", "preset": "smoke", "settings": SETTINGS, "unlabeled": POOL}


def flights(label):
    """Texts of one kind, with `label` on a word that the model takes for no entity."""
    texts = {e.text: e for e in toy_corpus(400)[::4]}.values()
    longer = [*texts, *(replace(e, text=e.text + " now") for e in texts)]
    return [Example(e.text, [(0, 3, label), *e.spans]) for e in longer]


NEW = flights("verb")
ANNOTATIONS = [annotating(n, e, [*TYPES, "verb"]) for n, e in enumerate(NEW)]


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("METAST_TOKEN", raising=False)


@pytest.fixture
def learner(tmp_path):
    with TestClient(app(MODEL, out=tmp_path)) as client:
        yield client


def job(model, folder, new, known=(), **options):
    recipe = checked_recipe(model, QUICK | options, "cpu")
    return Job(model, new, [*known], [], recipe, "cpu", folder)


@pytest.mark.parametrize("known", [[], toy_corpus(4)[1:]], ids=["alone", "with labelled files"])
def test_a_model_learns_texts_of_one_kind_and_keeps_the_others(model, tmp_path, known, caplog):
    evidence = updating.update(work := job(model, tmp_path, NEW, known))
    assert f"On {len(NEW)} held-out texts" in evidence
    tagger, others = Tagger.load(work.result), toy_corpus(80, seed=3)[1::2]
    assert tagger.evaluate(NEW).f1 == tagger.evaluate(others).f1 == 100
    assert re.search(r"learnt with \d\d% of the change", caplog.text)
    assert not (work.result / "report.html").exists()


def test_a_type_is_kept_that_the_whole_step_would_lose(model, tmp_path, monkeypatch):
    def measured(old, tagger, new, known):
        whole_step.append(tagger.evaluate(others).f1)
        return step_back(old, tagger, new, known)

    others, step_back, whole_step = toy_corpus(80, seed=3)[1::2], updating.step_back, []
    monkeypatch.setattr(updating, "step_back", measured)
    monkeypatch.setattr(updating, "_bundled_texts", lambda: toy_corpus(100, seed=8))
    settings = SETTINGS | {"teacher_lr": 1e-2}
    evidence = updating.update(work := job(model, tmp_path, NEW, unlabeled=None, settings=settings))
    tagger = Tagger.load(work.result)
    assert whole_step[-1] < 50 and tagger.evaluate(NEW).f1 == tagger.evaluate(others).f1 == 100
    assert "In bundled sentences it keeps 25 of 25" in evidence


def test_a_retraining_learns_from_a_list_and_from_weak_labels(model, tmp_path):
    known = {"terms": {"city": ["Oslo"]}, "weak": toy_corpus(40, seed=5), "method": "classic_st"}
    updating.update(work := job(model, tmp_path, NEW, **known))
    tagger = Tagger.load(work.result)
    assert tagger.terms.terms.listed == known["terms"]
    assert [file["count"] for file in tagger.record["inputs"]["weak"]] == [40]


def test_annotations_that_can_only_be_memorised_are_refused(model, tmp_path):
    noise = [
        Example(e.text, [replace(s, label=f"type {n}") for s in e.spans]) for n, e in enumerate(NEW)
    ]
    with pytest.raises(Refusal, match=r"held-out texts, F1 went from 0\.0 to 0\.0"):
        updating.update(work := job(model, tmp_path, noise))
    assert not work.result.exists()


def test_no_model_is_judged_on_its_own_texts(model, tmp_path, monkeypatch):
    real_fit, real_check, trained, probes = updating.fit, updating.check_kept, [], []

    def fit(labeled, pool, **options):
        trained.append({e.text for e in [*labeled, *pool]})
        return real_fit(labeled, **options)

    def check_kept(asked, tagged):
        probes.extend(asked.texts)
        return real_check(asked, [Example(e.text, []) for e in tagged])

    monkeypatch.setattr(updating, "fit", fit)
    monkeypatch.setattr(updating, "check_kept", check_kept)
    pool = [f"play some jazz now {n}" for n in range(500)]
    with pytest.raises(Refusal, match="forgets"):
        updating.update(job(model, tmp_path, NEW, unlabeled=pool))
    first, second, final = trained
    assert not first & second and first | second == {e.text for e in NEW} <= final
    assert len(set(pool) - final) == 50 and len(probes) == 25 and not final.intersection(probes)


@pytest.mark.parametrize("pool", [[], POOL[:50]], ids=["no raw text", "too little"])
def test_a_model_that_forgets_is_refused_without_raw_text(model, tmp_path, monkeypatch, pool):
    bundled = [Example(f"play some jazz now {n}") for n in range(30)]
    monkeypatch.setattr(updating, "_bundled_texts", lambda: bundled)
    renamed = [Example(f"play some jazz now {n} ?", [(10, 14, "mood")]) for n in range(12)]
    with pytest.raises(Refusal, match=r"forgets\. In bundled sentences it keeps 0 of \d\d "):
        updating.update(job(model, tmp_path, renamed, unlabeled=pool))


def test_bundled_sentences_stand_in_for_raw_text(model, tmp_path):
    old, sure = Tagger.load(model), Span(0, 1, "music genre", score=0.9)
    old.predict = lambda texts: [Example(e.text, [sure]) for e in texts]
    annotated = Example(read_snips("dev")[0].text, [(0, 1, "city")])
    probes = updating.choose_probes(job(model, tmp_path, [annotated]), old, [])
    assert probes.source == "bundled sentences" and len(probes.texts) == 60
    assert annotated.text not in probes.texts


def test_nothing_is_trained_whose_forgetting_could_not_be_measured(model, tmp_path, monkeypatch):
    monkeypatch.setattr(updating, "_bundled_texts", lambda: [Example("thanks a lot")] * 50)
    monkeypatch.setattr(updating, "fit", None)
    with pytest.raises(Refusal, match=r"still finds music genre\..* --unlabeled"):
        updating.update(job(model, tmp_path, NEW, unlabeled=None))
    listed = Tagger.load(FIXTURES / "ad27d7f/model")  # which has `order` from a pattern
    assert not updating.choose_probes(job(model, tmp_path, toy_corpus(4)), listed, []).spans


def test_a_type_that_was_offered_and_never_used_is_unlearnt(model, tmp_path, caplog):
    no_days = [Example(e.text, e.spans[1:2], meta={UNMARKED: []}) for e in NEW]
    updating.update(work := job(model, tmp_path, no_days))
    assert Tagger.load(work.result).evaluate(no_days).f1 == 100
    assert "never uses" not in caplog.text


def test_a_type_that_was_not_offered_is_not_unlearnt(model, tmp_path):
    early = [Example(e.text, e.spans[:2], meta={UNMARKED: ["day-of.week"]}) for e in NEW[4:]]
    updating.update(work := job(model, tmp_path, NEW[:4], early))
    assert Tagger.load(work.result).evaluate(NEW).f1 == 100


@pytest.fixture
def trains(monkeypatch, tmp_path_factory):
    """Put some lines in place of the training, which wait while the file `trains.gate` exists."""

    def script(lines):
        code = f"""import os, pathlib, pickle, shutil, sys, time
from metast.integrations.recipe import Outcome
job = pickle.load(sys.stdin.buffer)
while pathlib.Path({str(script.gate)!r}).exists():
    time.sleep(0.01)
shutil.copytree(job.model, job.result)
weights = job.result / "model.safetensors"
data = bytearray(weights.read_bytes())
data[-4] = (data[-4] + 1) % 256
weights.write_bytes(data)
outcome = Outcome(True, f"{{len(job.new)}} new, {{len(job.known)}} known.")
{lines}
outcome.save(job.folder)"""

        def start():
            script.children.append(subprocess.Popen([sys.executable, "-c", code], stdin=-1))
            return script.children[-1]

        monkeypatch.setattr(retraining, "_start_child", start)

    script.gate, script.children = tmp_path_factory.mktemp("gate") / "closed", []
    return script


FAILURES = {
    "It got worse": "outcome = Outcome(False, 'It got worse.')",
    "stopped with status -9": "os.kill(os.getpid(), 9)",
    "Retraining failed": "weights.write_text('cut')",
}


@pytest.mark.parametrize("saying", FAILURES)
def test_a_failed_run_changes_nothing_and_shows_no_path(learner, trains, tmp_path, saying):
    before = learner.get("/model").json()["model_version"]
    send(learner, TRAIN)
    assert "no annotations" in finished(learner)["outcome"]
    trains(FAILURES[saying])
    send(learner, *ANNOTATIONS, TRAIN)
    state = finished(learner)
    assert saying in state["outcome"] and state["model_version"] == before
    assert "/" not in json.dumps(state)
    assert not [*tmp_path.glob("model-*")] and len(kept(tmp_path)) == len(NEW)
    assert "Oslo" in learner.post("/predict", json=PREDICT).text


def test_texts_that_the_model_has_learnt_are_no_evidence(trains, tmp_path):
    trains("")
    with TestClient(app(MODEL, out=tmp_path, labeled=NEW[:4])) as client:
        send(client, *ANNOTATIONS[:5], TRAIN)
        assert "not been trained on: 1," in finished(client)["outcome"]
        send(client, *ANNOTATIONS, TRAIN)
        assert f"{len(NEW) - 4} new, 4 known" in finished(client)["outcome"]
    with TestClient(app(MODEL, out=tmp_path)) as client:
        send(client, TRAIN)
        assert "not been trained on: 0," in finished(client)["outcome"]


def test_files_after_the_models_own_are_new_to_it(model, trains, tmp_path):
    trains("")
    with TestClient(app(model, out=tmp_path, labeled=[toy_corpus(60), NEW])) as client:
        send(client, TRAIN)
        assert f" {len(NEW)} new" in finished(client)["outcome"]


def test_requests_during_a_run_and_restarts(trains, tmp_path, cli):
    trains("")
    trains.gate.touch()
    first = shutil.copytree(MODEL, tmp_path / "first")
    with TestClient(app(first, out=(out := tmp_path / "out"))) as client:
        send(client, *ANNOTATIONS[:8], TRAIN)
        while not trains.children:
            time.sleep(0.01)
        send(client, TRAIN, *ANNOTATIONS[8:], TRAIN)
        assert "Oslo" in client.post("/predict", json=PREDICT).text
        trains.gate.unlink()
        state = finished(client)
    assert state["folder"] == "out/model-2" and len(trains.children) == 2
    assert tmp_path.name not in json.dumps(state)

    def served(model):
        with TestClient(app(model, out=out)) as client:
            return client.get("/model").json()["folder"]

    held_out = [{"text": f"{e.text} .", "spans": [vars(s) for s in e.spans]} for e in NEW]
    (file := tmp_path / "held_out.jsonl").write_text("\n".join(map(json.dumps, held_out)))
    for model in first, out / "model-2":
        assert cli("calibrate", model, file)[0] == 0
        assert served(first) == "out/model-2"
    assert served(out / "model-1") == "out/model-1"
    shutil.copy(FIXTURES / "texts.txt", out / "model-2/model.safetensors")
    assert served(first) == "out/model-1"


def test_training_stops_when_the_service_has_gone():
    code = "import time, metast.integrations.updating as u\n"
    code += "u.update = lambda job: time.sleep(600); u.main()"
    job = pickle.dumps(None)
    ended = subprocess.run([sys.executable, "-c", code], input=job, stderr=-1, timeout=300)
    assert ended.returncode == 1 and b"Traceback" not in ended.stderr


def test_a_killed_service_retrains_on_all_that_it_acknowledged(tmp_path):
    command = [sys.executable, "-m", "metast", "serve", MODEL, "--port=0", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(filter(None, (re.search(r"http://\S+", x) for x in server.stderr)))[0]
            for sent in SENT[:-1]:
                urlopen(address + sent["path"], json.dumps(sent["body"]).encode()).close()
        finally:
            server.kill()
    assert kept(tmp_path) == LEFT
    with TestClient(app(MODEL, out=tmp_path, labeled=toy_corpus(4)[1:], **QUICK)) as client:
        before = client.post("/setup", json=SETUP).json()
        send(client, *ANNOTATIONS, TRAIN)
        assert f"model-1. On {len(NEW) + 2} held-out texts" in finished(client)["outcome"]
        assert client.post("/setup", json=SETUP).json() != before
        assert {"dish", "verb"} < set(client.get("/model").json()["labels"])
