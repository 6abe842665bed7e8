"""`fit`, the methods and presets, and the saved model."""

import json
import shutil
from dataclasses import replace
from importlib.metadata import version

import pytest
import torch
import transformers
from conftest import FAMILIES, FIXTURES, toy_corpus
from datasets import Dataset

import metast
from metast import Example, InputError, Span, Tagger
from metast.data.files.writing import write_conll
from metast.engine.precision import pick_precision
from metast.engine.run import snapshot
from metast.method.self_training import train_student, uniform_weights
from metast.method.teacher import train_teacher
from metast.train.presets import BASELINE_PRESETS, resolve

SHOTS, POOL, TEST = toy_corpus(24), toy_corpus(40, seed=1), toy_corpus(12, seed=2)
LEARN = {"teacher_steps": 80, "teacher_lr": 5e-3}


@pytest.fixture
def fit(encoders):
    def run(labeled=SHOTS, unlabeled=POOL, family="bert", settings=None, **keywords):
        keywords = {"preset": "smoke", "encoder": encoders[family], "method": "metast"} | keywords
        return metast.fit(
            labeled,
            unlabeled,
            settings={"device": "cpu", "teacher_steps": 25} | (settings or {}),
            **keywords,
        )

    return run


def same(first, second):
    a, b = (snapshot(x.network) if isinstance(x, Tagger) else x for x in (first, second))
    return all(a[name].equal(b[name]) for name in a)


@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
@pytest.mark.parametrize("method", ["metast", "metast_plus"])
def test_each_family_learns_saves_and_loads_in_a_pipeline(fit, family, method, device, tmp_path):
    settings = LEARN | {"device": device, "frozen_depth": 0.5 if method == "metast_plus" else 0}
    tagger = fit(toy_corpus(60), family=family, method=method, settings=settings, out=tmp_path)
    assert tagger.evaluate(TEST).f1 > 90
    loaded = Tagger.load(tmp_path, device=device)
    assert loaded.labels == ["city", "day-of.week", "music genre"]
    assert loaded.predict(TEST) == tagger.predict(TEST)
    pipeline = transformers.pipeline(
        "token-classification", str(tmp_path), aggregation_strategy="first"
    )
    for text, label, words in [
        ("fly to New York on Monday", "city", "New York"),
        ("play some jazz now", "music genre", "jazz"),
    ]:
        found = pipeline(text)[0]
        assert (found["entity_group"], text[found["start"] : found["end"]].strip()) == (
            label,
            words,
        )
    [window] = loaded.network.encode([Example("play jazz")], tagged=False)[0].windows
    assert pipeline.tokenizer("play jazz")["input_ids"] == window.pieces.tolist()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("method", ["metast", "metast_plus"])
def test_mixed_precision_learns(fit, precision, method, device):
    tagger = fit(method=method, settings=LEARN | {"device": device, "precision": precision})
    assert tagger.network.compute == {"bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    assert {p.dtype for p in tagger.network.parameters()} == {torch.float32}
    assert tagger.evaluate(TEST).f1 > 90


def test_float16_steps_are_scaled_and_an_overflow_is_skipped(make_run, device):
    run, largest = make_run(device=device, precision="fp16", teacher_steps=1), []
    head = run.network.model.classifier
    head.bias.register_hook(lambda grad: largest.append(grad.abs().max()))
    with torch.no_grad():
        head.weight.mul_(1e4)
    before = snapshot(run.network)
    train_teacher(run)
    assert largest[0] > 100 and same(before, snapshot(run.network))


@pytest.mark.parametrize(
    ("generation", "dtype"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)]
)
def test_precision_follows_the_gpu(monkeypatch, generation, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: generation)
    assert pick_precision(torch.device("cuda")) == dtype


@pytest.mark.parametrize(("gpu", "preset"), [(True, "gpu"), (False, "laptop")])
def test_auto_follows_the_device(monkeypatch, gpu, preset):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (15e9, 15e9))
    assert resolve("auto", "supervised", None, {}) == (preset, BASELINE_PRESETS[preset])


def test_auto_says_which_preset(fit, caplog):
    tagger = fit(preset="auto", method="supervised", settings={"teacher_steps": 1})
    assert tagger.record["preset"] == "laptop" and "the laptop preset" in caplog.text


def test_a_format_1_model_still_gives_its_predictions():
    folder = FIXTURES / "model_v1"
    tagger = Tagger.load(folder, device="cpu")
    assert [stage.name for stage in tagger.history] == ["teacher 1", "student 1", "student 2"]
    assert "Run report" in tagger.report.html
    for expected in metast.read(folder / "predictions.jsonl"):
        [found] = tagger.predict([expected])
        assert (
            found.spans
            == [replace(s, score=pytest.approx(s.score, abs=1e-3)) for s in expected.spans]
            != []
        )


def test_a_users_setting_wins_over_a_methods_budget():
    _, settings = resolve("laptop", "classic_st", None, {"student_steps": 7})
    assert (settings.student_steps, settings.continue_student) == (7, False)


@pytest.mark.parametrize("preset", BASELINE_PRESETS)
def test_every_preset_runs(fit, preset):
    short = {"teacher_steps": 2, "finetune_steps": 2, "student_steps": 2}
    stages = fit(preset=preset, settings=short).history
    rounds = resolve(preset, "metast", None, {})[1].rounds
    assert stages[2 * rounds - 1].name == f"student {rounds}"


@pytest.mark.parametrize("method", ["supervised", "classic_st", "metast", "metast_plus"])
def test_weights_depend_on_neither_the_test_set_nor_the_pools_tags(fit, method, tmp_path):
    gold = "\n".join(write_conll(POOL, predicted=False))
    pools = {
        "plain.txt": "\n".join(e.text for e in POOL),
        "gold.txt": gold,
        "wrong.txt": gold.replace("\tO", "\tB-other").replace("B-city", "O"),
        "junk.txt": "\n".join(line and line.split("\t")[0] + " ?" for line in gold.split("\n")),
    }
    saved = set()
    for n, (name, text) in enumerate(pools.items()):
        (tmp_path / name).write_text(text)
        out = tmp_path / str(n)
        fit(unlabeled=tmp_path / name, method=method, test=TEST if n % 2 else None, out=out)
        saved.add((out / "model.safetensors").read_bytes())
        stages = json.loads((out / "history.json").read_text())["stages"]
        assert {stage["test_f1"] is None for stage in stages} == {n % 2 == 0}
    assert len(saved) == 1
    assert not same(fit(method=method, seed=1), Tagger.load(out))


def test_supervised_is_the_first_teacher_and_the_methods_differ(fit):
    first = []

    def remember(state):
        first.append(snapshot(state.student))
        return uniform_weights(state)

    custom = fit(token_weights=remember)
    teacher, classic, meta = (fit(method=m) for m in ("supervised", "classic_st", "metast"))
    assert same(teacher, first[0]) and not same(meta, custom) and not same(classic, custom)
    assert [stage.name for stage in classic.history] == ["teacher 1", "student 1", "student 2"]
    assert same(
        classic, fit(method="classic_st", token_weights=lambda state: 4 * uniform_weights(state))
    )


def test_the_papers_student_restarts_and_sees_no_gold(make_run):
    paper = BASELINE_PRESETS["paper"]
    run, starts = (
        make_run(
            continue_student=paper.continue_student, gold_batch=paper.gold_batch, weight_decay=0
        ),
        [],
    )
    train_teacher(run)

    def nothing(state):
        starts.append(snapshot(state.student))
        return torch.zeros_like(state.confidence)

    train_student(run, nothing)
    assert same(starts[0], run.initial) and same(snapshot(run.network), run.initial)
    train_student(replace(run, settings=replace(run.settings, gold_batch=4)), nothing)
    assert not same(snapshot(run.network), run.initial)


def test_training_text_is_tokenised_once(fit, monkeypatch):
    from metast.inference import windows

    calls, tokenise_words = [], windows.tokenise_words
    monkeypatch.setattr(
        windows, "tokenise_words", lambda *args: calls.append(1) or tokenise_words(*args)
    )
    fit()
    assert len(calls) == 2  # shots, pool


def test_lists_and_datasets_give_the_same_model(fit):
    texts = [e.text for e in POOL]
    rows = [
        {
            "text": e.text,
            "spans": [{"start": s.start, "end": s.end, "label": s.label} for s in e.spans],
        }
        for e in SHOTS
    ]
    expected = fit(unlabeled=texts)
    assert same(expected, fit(Dataset.from_list(rows), Dataset.from_dict({"text": texts})))
    assert same(expected, fit(SHOTS + [Example(text) for text in texts], None))


def test_one_shot_and_one_unlabelled_text_are_enough_to_run(fit):
    assert fit(SHOTS[:1], ["Oslo", " "]).history[-1].name == "student 2"


def test_without_a_pool_the_teacher_is_trained_and_the_user_told(fit, caplog):
    assert same(fit(unlabeled=None), fit(method="supervised"))
    assert "no unlabelled text" in caplog.text


def test_spans_inside_words_are_counted(fit, caplog):
    fit([*SHOTS, Example("Limas", [Span(0, 4, "city")])], method="supervised")
    assert "at a rare place inside a word: 1, such as city 'Lima'" in caplog.text


def test_an_encoder_with_a_head_gets_a_new_one(fit, model):
    tagger = fit(
        method="supervised", encoder=model, settings={"teacher_steps": 1, "teacher_lr": 1e-9}
    )
    old, new = (
        t.network.model.classifier.weight for t in (Tagger.load(model, device="cpu"), tagger)
    )
    assert old.shape == new.shape and (old - new).abs().max() > 0.05


def test_a_diverged_run_is_not_saved(fit, tmp_path):
    with pytest.raises(InputError, match="not finite"):
        fit(settings={"teacher_lr": 1e30}, out=tmp_path / "model")
    assert not (tmp_path / "model" / "model.safetensors").exists()


def test_only_this_runs_folder_is_overwritten(fit, tmp_path):
    tagger = fit(out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    tagger.save(tmp_path)
    fit(out=tmp_path, test=TEST)
    with pytest.raises(InputError, match=r"different seed.*--overwrite"):
        fit(out=tmp_path, seed=1)
    with pytest.raises(InputError, match="different labeled data"):
        fit(SHOTS[1:], out=tmp_path)
    assert same(tagger, Tagger.load(tmp_path, device="cpu"))
    other = fit(out=tmp_path, seed=1, overwrite=True)
    assert (
        same(other, Tagger.load(tmp_path, device="cpu"))
        and (tmp_path / "notes.txt").read_text() == "mine"
    )


def test_the_saved_folder_records_the_run(model):
    record = json.loads((model / "metast.json").read_text())
    assert (record["format_version"], record["seed"], record["settings"]["teacher_steps"]) == (
        1,
        0,
        120,
    )
    assert record["inputs"]["labeled"]["count"] == 60
    assert record["versions"]["torch"] == version("torch")
    assert "music genre" in (model / "README.md").read_text()


@pytest.mark.parametrize(
    "file", ["model.safetensors", "config.json", "tokenizer.json", "metast.json", "history.json"]
)
@pytest.mark.parametrize("damage", ["cut", "removed"])
def test_a_damaged_model_is_refused(model, tmp_path, file, damage):
    path = shutil.copytree(model, tmp_path / "copy") / file
    path.write_bytes(path.read_bytes()[:30]) if damage == "cut" else path.unlink()
    with pytest.raises(InputError, match="copy"):
        Tagger.load(path.parent)


def test_a_newer_format_is_refused(model, tmp_path):
    path = shutil.copytree(model, tmp_path / "copy") / "metast.json"
    path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Tagger.load(path.parent)


def test_predict_wants_a_list(model):
    with pytest.raises(InputError, match="list"):
        Tagger.load(model).predict("fly to Oslo")
