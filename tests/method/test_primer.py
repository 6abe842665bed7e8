"""Making a primer, starting from it, and training from names alone."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers
from conftest import Killed, toy_corpus

import metast
from metast import InputError
from metast.data.corpora import weather
from metast.data.files.source import bundled
from metast.data.language import writing
from metast.data.open_entities import Exercises
from metast.engine.checkpoints import read_checkpoint, write_checkpoint
from metast.engine.run import start_run
from metast.inference.settings import Settings
from metast.method import plus
from metast.method.names import name_rows, set_head, type_phrases, with_shared_head
from metast.method.teacher import train_teacher
from metast.model.network import new_network
from metast.model.primer import BUNDLED_PRIMERS, E5, PRIMER_FILE, Primer, embed
from metast.train import prime as priming
from metast.train.presets import resolve

SHOTS, POOL = toy_corpus(24), [e.text for e in toy_corpus(60, seed=1)]
STEPS = {"teacher_steps": 6, "teacher_batch": 4, "frozen_depth": 0.5, "device": "cpu"}
few_exercises = cache(lambda: Exercises({"crossner_music": 1}))


@pytest.fixture(autouse=True)
def one_small_corpus(monkeypatch):
    monkeypatch.setattr(priming, "Exercises", few_exercises)


@pytest.fixture
def primer(encoders, tmp_path):
    priming.prime(tmp_path / "primer", encoder=encoders["bert"], settings=STEPS)
    return str(tmp_path / "primer")


@pytest.fixture
def fit(encoders, primer):
    def run(labeled=SHOTS, changes=(), **options):
        settings = {"primer": primer, "teacher_steps": 4, "device": "cpu"} | dict(changes)
        options |= {"preset": "smoke", "encoder": encoders["bert"], "settings": settings}
        return metast.fit(labeled, POOL, **options)

    return run


@pytest.mark.parametrize("encoder", BUNDLED_PRIMERS)
def test_a_bundled_primer_is_pinned_credited_and_of_the_commands_rank(encoder):
    primer = Primer.load("bundled", encoder)
    assert primer.revision(encoder)[:7] in (bundled("primers") / "README.md").read_text()
    assert primer.revision("a/copy") is None
    assert (primer.origin.get("names") == E5) == priming.priming_settings(encoder).names_by_e5
    ranks = {len(factor) for key, factor in primer.tensors.items() if key.endswith("/1")}
    assert ranks == {priming.priming_settings(encoder).primer_rank}


def test_the_primers_leave_room_in_the_wheel():
    files = (bundled("primers") / name / PRIMER_FILE for name in BUNDLED_PRIMERS.values())
    assert sum(len(file.read_bytes()) for file in files) < 42e6  # of 50


def test_a_primer_loads_its_own_revision_of_the_encoder(encoders, primer, monkeypatch):
    made = Primer.load(primer)
    assert made.origin == {}  # a local encoder's path is not kept
    replace(made, origin={"encoder": encoders["bert"], "revision": "abc"}).save(Path(primer))
    asked = []

    def spy(encoder, tags, max_length, dropout, revision):
        asked.append(revision)
        return new_network(encoder, tags, max_length, dropout)

    monkeypatch.setattr("metast.engine.run.new_network", spy)
    with_shared_head(["O"], Settings(encoder=encoders["bert"], primer=primer, device="cpu"))
    assert asked == ["abc"]


def test_a_wide_encoder_is_primed_on_names_that_a_small_one_embeds(encoders, tmp_path, monkeypatch):
    small = new_network(encoders["distilbert"], ["O"], 32, 0)
    used = []

    def narrow(network, phrases):
        used.append(network)
        return embed(network, phrases)[:, :8]

    monkeypatch.setattr("metast.method.priming.E5_WIDTH", 8)
    for module in "priming", "names":
        monkeypatch.setattr(f"metast.method.{module}.untouched_e5", lambda max_length: small)
        monkeypatch.setattr(f"metast.method.{module}.embed", narrow)
    made = priming.prime(tmp_path, encoder=encoders["bert"], settings=STEPS)
    settings = Settings(encoder=encoders["bert"], primer=str(tmp_path), device="cpu")
    run = start_run(SHOTS, [], settings, build=with_shared_head)
    assert made.tensors["head.map"].shape == (8, run.network.width)
    assert name_rows(run, examples=True)[0].shape[1] == run.network.width
    assert used == [small, small]


def test_the_head_has_a_rate_of_its_own(make_run):
    moves = []
    for factor in 1, 3:
        run = make_run(teacher_steps=1, warmup_steps=0, head_lr_factor=factor)
        train_teacher(run)
        after = run.network.trainable()
        head, body = "model.classifier.weight", list(after)[-5]
        moves.append([(after[x].cpu() - run.initial[x]).norm().item() for x in (head, body)])
    assert moves[1] == pytest.approx([3 * moves[0][0], moves[0][1]], rel=1e-3)


def test_a_run_that_began_with_the_former_primer_resumes(fit, primer, tmp_path, stop, monkeypatch):
    bundle = {"now": Primer.load(primer)}
    monkeypatch.setattr(Primer, "load", lambda *_: bundle["now"])
    options = {"changes": {"primer": "bundled", "frozen_depth": 0.5, "advisers": ""}}
    stop.count = 0
    whole = fit(out=tmp_path / "whole", **options).network.model.state_dict()
    stop.count, stop.at = 0, stop.count - 2
    with pytest.raises(Killed):
        fit(out=tmp_path / "m", **options)
    stop.at = None
    tensors = bundle["now"].tensors
    bundle["now"] = Primer({k: 2 * x if k.endswith("/0") else x for k, x in tensors.items()})
    with pytest.raises(InputError, match="have changed since"):
        fit(out=tmp_path / "m", **options)
    record, entries = read_checkpoint(tmp_path / "m")
    del record["settings"]["adviser_primers"]  # as the last release wrote it
    write_checkpoint(tmp_path / "m", record, entries)
    resumed = fit(out=tmp_path / "m", **options).network.model.state_dict()
    assert all(whole[key].equal(resumed[key]) for key in whole)


def test_an_adviser_can_be_primed_and_then_votes_without_shots(fit, encoders, primer):
    plain = {"advisers": encoders["bert"]}
    primed = plain | {"adviser_primers": primer}
    first, second = (fit(changes=x).network.model.classifier.weight for x in (plain, primed))
    assert not first.equal(second)
    voters = [len(fit(None, x, types=["city"]).record["committee"]) for x in (plain, primed)]
    assert voters == [0, 2]
    with pytest.raises(InputError, match="2 entries for 1 advisers"):
        fit(changes=plain | {"adviser_primers": f"{primer},"})


def test_a_primer_without_an_encoder_brings_its_own(primer):
    assert resolve("laptop", "metast_plus", None, {"primer": primer})[1].encoder == E5
    replace(Primer.load(primer), origin={"encoder": "a/b"}).save(Path(primer))
    settings = resolve("laptop", "metast_plus", None, {"primer": primer})[1]
    assert (settings.encoder, settings.primer) == ("a/b", primer)


def test_priming_resumes_to_the_same_primer(encoders, primer, tmp_path, stop, caplog):
    def again():
        return priming.prime(tmp_path / "again", encoder=encoders["bert"], settings=STEPS)

    stop.count, stop.at = 0, 4
    with pytest.raises(Killed):
        again()
    again()
    whole, resumed = (Primer.load(x).tensors for x in (primer, tmp_path / "again"))
    assert "Resuming" in caplog.text and all(whole[k].equal(resumed[k]) for k in whole)


def test_merging_gives_the_primed_weights_and_refuses_other_encoders(encoders):
    old, new = (new_network(encoders["bert"], ["O"], 32, 0).model.base_model for _ in "ab")
    before = {k: p.detach().clone() for k, p in old.named_parameters() if ".1." in k}
    for name in before:
        new.get_parameter(name).data += 0.05 * torch.randn_like(before[name])
    made = Primer.between(before, new, {}, rank=32)
    Primer({k: v.float() for k, v in made.tensors.items()}).merge(old)
    torch.testing.assert_close(old.state_dict(), new.state_dict(), atol=4e-3, rtol=0)
    for other in old, new_network(encoders["distilbert"], ["O"], 32, 0).model.base_model:
        with pytest.raises(InputError, match="another encoder"):
            made.merge(other)


def test_a_shared_and_a_plain_head_start_with_the_same_scores(encoders, primer):
    scores = []
    for shared in True, False:
        changes = {"primer": primer, "shared_head": shared, "device": "cpu"}
        settings = resolve("smoke", "metast_plus", encoders["bert"], changes)[1]
        run = start_run(SHOTS, [], settings, build=with_shared_head, types={"city": "a town"})
        set_head(run.network, *name_rows(run, examples=True))
        scores.append(run.network(run.network.batch(run.shots[:3])))
    torch.testing.assert_close(*scores, atol=1e-4, rtol=0)
    assert type_phrases(run, "city", examples=False) == ["city", "a town"]
    assert type_phrases(run, "city", examples=True)[2].startswith("city such as")


def test_each_part_changes_the_model(fit, monkeypatch):
    monkeypatch.setattr("metast.method.names.names_weight", lambda f1, shots, scale: 1)
    plain = fit().network.model.classifier.weight
    for change in {"primer": ""}, {"names_vote": 20}, {"lstm_weight": 5}, {"teacher_repeats": 1}:
        assert not plain.equal(fit(changes=change).network.model.classifier.weight), change
    assert not plain.equal(fit(types={"city": "play jazz"}).network.model.classifier.weight)


@pytest.mark.parametrize("labeled", [SHOTS, None])
def test_a_primed_run_resumes_wherever_it_stops(fit, tmp_path, stop, monkeypatch, labeled):
    monkeypatch.setattr("metast.method.names.names_weight", lambda f1, shots, scale: 1)
    changes = {"names_vote": 20, "lstm_weight": 0.35, "teacher_repeats": 1, "rounds": 1}
    options = {"changes": changes | {"teacher_steps": 2}, "types": ["city", "music genre"]}
    options["changes"] |= {} if labeled else {"lstm_weight": 0}
    stop.count = 0
    whole = fit(labeled, out=tmp_path / "whole", **options).network.model.state_dict()
    for at in range(2, stop.count, 3):
        stop.count, stop.at = 0, at
        with pytest.raises(Killed):
            fit(labeled, out=tmp_path / str(at), **options)
        stop.at = None
        resumed = fit(labeled, out=tmp_path / str(at), **options).network.model.state_dict()
        assert all(whole[key].equal(resumed[key]) for key in whole), at
    with pytest.raises(InputError, match="types data"):
        fit(labeled, out=tmp_path / "whole", **options | {"types": ["city: a town", "music genre"]})


def test_a_repeating_adviser_and_soft_labels_resume(fit, encoders, tmp_path, stop):
    changes = {"advisers": encoders["roberta"], "pseudo_labels": "soft", "rounds": 1}
    changes |= {"teacher_steps": 2, "student_steps": 2}
    once = fit(changes=changes).network.model.classifier.weight
    changes["adviser_repeats"] = 1
    stop.count = 0
    whole = fit(changes=changes, out=tmp_path / "whole").network.model.classifier.weight
    assert not whole.equal(once)
    for at in range(3, stop.count, 2):
        stop.count, stop.at = 0, at
        with pytest.raises(Killed):
            fit(changes=changes, out=tmp_path / str(at))
        stop.at = None
        resumed = fit(changes=changes, out=tmp_path / str(at)).network.model.classifier.weight
        assert whole.equal(resumed), at


@pytest.mark.parametrize(
    ("found", "runs"),
    [([0.99], 1), ([0.8, 0.9, 0.985], 3), ([0.8, 0.8], 2), ([0.1, 0.2, 0.3, 0.4], 4)],
)
def test_the_teacher_goes_on_while_it_is_learning_its_shots(make_run, monkeypatch, found, runs):
    readings, run = iter(found), make_run(teacher_steps=2, teacher_repeats=3)
    monkeypatch.setattr(plus, "shots_found", lambda run: (next(readings), 0))
    plus.METAST_PLUS.teacher(run, "teacher")
    assert run.journal.steps == 2 * runs


def test_a_run_says_what_it_lacks(fit):
    coded = [replace(e, spans=[replace(s, label="T1") for s in e.spans]) for e in SHOTS]
    notes = " ".join(fit(coded).record["notes"])
    assert "['T1']. A description" in notes and "of the entities it was trained on" in notes
    assert "There are no advisers" in notes
    assert "description" not in " ".join(fit(coded, types={"T1": "a city"}).record["notes"])


@pytest.mark.parametrize(
    ("types", "more", "saying"),
    [
        ("T1\n", [], "Describe it"),
        ("", [], "names no type"),
        ("city: a\ncity: b\n", [], "in two ways"),
        ("city\n", ["--method", "supervised"], "needs a primer"),
        ("city\n", ["--encoder", "other"], "needs a primer"),
    ],
)
def test_a_start_from_names_that_cannot_work_is_refused(cli, tmp_path, types, more, saying):
    (tmp_path / "types.txt").write_text(types)
    (tmp_path / "raw.txt").write_text("fly to Oslo\n")
    files = "--types", tmp_path / "types.txt", "--unlabeled", tmp_path / "raw.txt"
    status, _, err = cli("train", *files, "--out", tmp_path / "m", *more)
    assert status == 2 and saying in err and not (tmp_path / "m").exists()


def test_names_alone_give_a_plain_model_that_finds_entities_and_suggests(cli, tmp_path):
    data, types, raw, out = weather(), *(tmp_path / x for x in ("types.txt", "raw.txt", "m"))
    types.write_bytes("\ufeffcity\r\nT2: a day or a date\r\n\r\n".encode())
    raw.write_text("\n".join(e.text for e in data.pool[:40]))
    assert (
        cli("train", "--types", types, "--unlabeled", raw, "--out", out, "--preset", "smoke")[0]
        == 0
    )
    stock = transformers.pipeline("ner", str(out), aggregation_strategy="first", device="cpu")
    found = stock("will it rain in chicago on monday")
    assert [(x["word"], x["entity_group"]) for x in found] == [
        ("chicago", "city"),
        ("monday", "T2"),
    ]
    suggested = [*map(json.loads, cli("suggest", out, raw, "-n", 5)[1].splitlines())]
    assert len(suggested) == 5 and any(record["spans"] for record in suggested)


@pytest.mark.parametrize(
    ("text", "english"),
    [
        ("show me flights from boston to denver on the first of june", True),
        ("Naloxone reverses antihypertensive effects of clonidine in hypertensive rats", True),
        ("cheap sushi place nearby open late", True),
        ("Ich möchte morgen einen Tisch für vier Personen reservieren", False),
        ("quiero reservar una mesa para cuatro personas mañana", False),
        ("我想预订明天晚上四个人的桌子", False),
    ],
)
def test_other_languages_are_noticed(text, english):
    assert ("English" in writing([text] * 10)) == english
