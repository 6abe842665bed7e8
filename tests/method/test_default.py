"""The parts of `metast_plus`, and budgets that follow the data."""

from copy import deepcopy
from dataclasses import replace
from math import inf

import numpy as np
import pytest
import torch
from conftest import FAMILIES, toy_corpus

import metast
from metast import Example
from metast.data.tags import from_tokens
from metast.inference.settings import MULTILINGUAL
from metast.method import plus
from metast.method.committee import MULTI_BERT, PACES, adviser_settings
from metast.method.names import fold_head, with_shared_head
from metast.method.plus import DEFAULT_SETTINGS, METAST_PLUS
from metast.method.self_training import train_student, uniform_weights
from metast.method.teacher import train_teacher
from metast.model.primer import BUNDLED_PRIMERS, DISTIL, E5, LARGE, MULTI, adviser_primers
from metast.train.presets import BASELINE_PRESETS, resolve


def advised_labels(run, windows, r):
    return METAST_PLUS.labels(replace(run, voters=METAST_PLUS.voters(run, r)), windows, r)


@pytest.mark.parametrize("preset", BASELINE_PRESETS)
def test_the_table_holds_the_settings_that_the_default_trains_with(preset):
    _, settings = resolve(preset, "metast_plus", None, {})
    table = DEFAULT_SETTINGS[preset]
    assert {name: getattr(settings, name) for name in METAST_PLUS.reads} == table


def test_a_budget_of_your_own_keeps_the_rest_of_the_table():
    _, usual = resolve("laptop", METAST_PLUS, None, {})
    longer = replace(METAST_PLUS, budget={"laptop": {"rounds": 4}})
    assert resolve("laptop", longer, None, {})[1] == replace(usual, rounds=4)


def test_the_shared_head_folds_into_a_stock_one(make_run, device):
    run = make_run(device=device)
    network, batch = (
        with_shared_head(run.network.tags, run.settings),
        run.network.batch(run.shots),
    )
    train_teacher(replace(run, network=network))
    scores = network(batch)
    prefix = scores[:, 1::2] - scores[:, 2::2]
    torch.testing.assert_close(prefix, prefix[:, :1].expand_as(prefix), atol=1e-4, rtol=0)
    fold_head(network)
    assert type(network.model.classifier) is torch.nn.Linear
    torch.testing.assert_close(network(batch), scores)


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "electra"])
def test_an_adviser_with_other_pieces_labels_the_same_words(make_run, encoders, family, device):
    run = make_run(
        device=device, teacher_lr=5e-3, advisers=encoders[family]
    )  # an untrained teacher
    odd = Example("to \u200b \u0301 [SEP] 北京, ½ " + "xq" * 99 + " Oslo" * 60)
    extra = run.network.encode([odd], tagged=False)[0].windows
    labeled = advised_labels(run, run.shots + extra, r=1)
    assert [len(x.window.tags) for x in labeled] == [len(w.firsts) for w in run.shots + extra]
    gold = np.concatenate([w.tags for w in run.shots])
    advised, alone = (
        (np.concatenate([x.window.tags for x in found])[: len(gold)] == gold).mean()
        for found in (labeled, advised_labels(run, run.shots, r=2))
    )
    assert advised > 0.95 > 0.7 > alone


def test_only_the_student_reads_masked_text(make_run):
    run, seen = make_run(mask_rate=0.5), []
    mask = run.network.tokenizer.mask_token_id
    run.network.register_forward_pre_hook(
        lambda network, args: seen.append((network.training, bool((args[0].pieces == mask).any())))
    )
    train_student(run, uniform_weights, noise=plus.mask_pieces)
    assert set(seen) == {(False, False), (True, True)}
    assert not any(mask in window.pieces for window in run.pool + run.shots)


@pytest.mark.parametrize("family", FAMILIES)
def test_frozen_layers_stay_as_they_were(make_run, family):
    run = make_run(family, frozen_depth=0.5, teacher_steps=3)
    before = deepcopy(run.network.state_dict())
    train_teacher(run)
    moved = [k for k, v in run.network.state_dict().items() if not v.equal(before[k])]
    assert any(".1." in name for name in moved)
    assert not any(".0." in name or "embeddings" in name for name in moved)


def test_it_is_the_default_and_every_part_changes_the_model(encoders):
    def head(**changes):
        settings = {"teacher_steps": 2, "advisers": encoders["roberta"], "device": "cpu"} | changes
        tagger = metast.fit(
            toy_corpus(24),
            toy_corpus(60, 1),
            preset="smoke",
            encoder=encoders["bert"],
            settings=settings,
        )
        assert (tagger.record["method"], tagger.history[-1].name) == ("metast_plus", "student 2")
        return tagger.network.model.classifier.weight

    whole = head()
    assert whole.equal(head())
    for change in {"shared_head": False}, {"advisers": ""}, {"mask_rate": 0}, {"gold_batch": 0}:
        assert not whole.equal(head(**change))


def test_another_encoder_leaves_the_presets_advisers_out():
    assert resolve("laptop", "metast_plus", "mine", {})[1].adviser_names == []
    assert resolve("laptop", "metast_plus", "mine", {"advisers": "a, b"})[1].adviser_names == [
        "a",
        "b",
    ]
    assert resolve("laptop", "metast_plus", "intfloat/e5-small-v2", {})[1].adviser_names


CASED = "The board of Acme met in Oslo"
SPANISH, RUSSIAN = "La junta de Acme se reunió en Oslo", "Совет Acme собрался в Осло"


@pytest.mark.parametrize(
    ("preset", "memory", "text", "named", "student", "advisers"),
    [
        ("laptop", inf, CASED, None, DISTIL, [E5]),
        ("laptop", inf, CASED.lower(), None, E5, [DISTIL]),
        ("laptop", inf, SPANISH, None, MULTI_BERT, [MULTI]),
        ("laptop", inf, RUSSIAN, None, MULTI_BERT, [MULTI]),
        ("laptop", inf, RUSSIAN, MULTI, MULTI, [MULTI_BERT]),
        ("laptop", inf, SPANISH, "mine", "mine", []),
        ("laptop", inf, CASED, E5, E5, [DISTIL]),
        ("laptop", inf, CASED, LARGE, LARGE, [DISTIL, E5]),
        ("gpu", 15e9, CASED.lower(), None, LARGE, [E5]),
        ("gpu", 15e9, CASED, E5, E5, [LARGE]),
        ("gpu", 15e9, RUSSIAN, None, MULTILINGUAL["gpu"], [MULTI_BERT, MULTI]),
        ("gpu", 4e9, CASED, None, DISTIL, [E5]),
        ("gpu", 4e9, CASED.lower(), None, E5, [DISTIL]),
    ],
)
def test_the_student_suits_the_text_and_the_card(
    monkeypatch, preset, memory, text, named, student, advisers
):
    monkeypatch.setattr("metast.train.presets._gpu_memory", lambda changes: memory)
    texts = [from_tokens(text.split(), None)] * 540
    settings = resolve(preset, "metast_plus", named, {}, (texts, texts))[1]
    assert (settings.encoder, settings.adviser_names) == (student, advisers)
    assert bool(advisers) != bool(settings.teacher_repeats)
    primed = [bool(primer) for primer in (settings.primer, *adviser_primers(settings))]
    assert primed == [member in BUNDLED_PRIMERS for member in (student, *advisers)]
    if student in PACES:
        assert settings.teacher_lr == PACES[student].lr


@pytest.mark.parametrize(
    ("preset", "shots", "repeats"), [("laptop", 800, 0), ("laptop", 1000, 1), ("gpu", 1000, 0)]
)
def test_on_a_laptop_both_teachers_of_many_labels_may_repeat(preset, shots, repeats):
    texts = [from_tokens(CASED.split(), None)] * shots
    settings = resolve(preset, "metast_plus", None, {}, (texts, texts))[1]
    second = adviser_settings(settings, E5, "bundled", ratio=2)
    assert settings.teacher_repeats == second.teacher_repeats == repeats
    assert second.teacher_lr == pytest.approx(3e-4 if repeats else 2e-4)


def test_the_teachers_repeats_are_not_the_advisers():
    settings = resolve("laptop", "metast_plus", None, {"teacher_repeats": 3})[1]
    assert adviser_settings(settings, E5, "bundled", ratio=2).teacher_repeats == 0


@pytest.mark.parametrize(
    ("preset", "times", "changes", "given", "labels"),
    [
        ("laptop", 3, {}, {}, "soft"),
        ("laptop", 2, {}, {}, "viterbi"),
        ("gpu", 3, {}, {}, "viterbi"),
        ("laptop", 3, {"advisers": ""}, {}, "viterbi"),
        ("laptop", 3, {}, {"terms": True}, "viterbi"),
        ("laptop", 3, {}, {"weak": True}, "viterbi"),
        ("laptop", 3, {}, {"documents": True}, "viterbi"),
    ],
)
def test_a_committee_gives_long_sentences_soft_labels(preset, times, changes, given, labels):
    shots = [from_tokens(CASED.split(), None)] * 50
    pool = [from_tokens(CASED.split() * times, None)] * 50
    settings = resolve(preset, "metast_plus", None, changes, (shots, pool), **given)[1]
    assert settings.pseudo_labels == labels
    assert settings.mask_rate == (0.05 if labels == "soft" else 0.15)


@pytest.mark.parametrize(("text", "labels"), [(CASED, "soft"), (SPANISH, "viterbi")])
def test_names_alone_get_soft_labels_if_an_adviser_can_read_them(text, labels):
    pool = [from_tokens(text.split(), None)] * 50
    assert resolve("laptop", "metast_plus", None, {}, ([], pool))[1].pseudo_labels == labels


def test_soft_labels_are_the_probabilities_with_no_penalty(make_run):
    run = make_run(advisers="", pseudo_labels="soft", start_penalty=3)
    head = run.network.model.classifier
    head.weight.data.zero_()
    head.bias.data[1:3] = torch.tensor([2, 1])
    [labeled] = advised_labels(run, run.pool[:1], 1)
    assert np.allclose(labeled.window.targets, head.bias.detach().softmax(0), atol=1e-6)


@pytest.mark.parametrize(("shots", "averaged"), [(0, True), (5, False)])
def test_only_without_shots_does_a_word_lean_towards_its_mean(make_run, shots, averaged):
    run = make_run(advisers="", pseudo_labels="soft")
    run = replace(run, shots=run.shots[:shots])
    alone = advised_labels(run, run.pool[:1], 1)[0].window.targets
    among_others = advised_labels(run, run.pool, 1)[0].window.targets
    assert np.allclose(alone, among_others, atol=1e-5) != averaged


def test_a_type_with_only_a_name_gets_the_multilingual_student_that_reads_names():
    texts = [from_tokens(SPANISH.split(), None)] * 540
    settings = resolve("laptop", "metast_plus", None, {}, (texts, texts), named_only=True)[1]
    assert (settings.encoder, settings.primer) == (MULTI, "bundled")


def test_no_primer_means_none_for_any_member():
    settings = resolve("laptop", "metast_plus", None, {"primer": ""})[1]
    assert adviser_primers(settings) == [""]


@pytest.mark.parametrize(
    ("changes", "tags"),
    [({}, [2, 2]), ({"pseudo_labels": "viterbi"}, [1, 2])],
)
def test_the_best_path_never_begins_inside_an_entity(make_run, changes, tags):
    run = make_run(advisers="", **changes)
    head = run.network.model.classifier
    head.weight.data.zero_()
    head.bias.data[2] = 5
    [labeled] = advised_labels(run, run.pool[:1], 1)
    assert labeled.window.tags[:2].tolist() == tags


@pytest.mark.parametrize(("penalty", "r", "second"), [(0, 1, 1), (3, 1, 2), (3, 2, 1)])
def test_the_first_labels_join_the_pieces_of_an_entity(make_run, penalty, r, second):
    run = make_run(advisers="", pseudo_labels="viterbi", start_penalty=penalty)
    head = run.network.model.classifier
    head.weight.data.zero_()
    head.bias.data[1:3] = torch.tensor([6, 5])
    [labeled] = advised_labels(run, run.pool[:1], r)
    assert labeled.window.tags[:2].tolist() == [1, second]


@pytest.mark.parametrize("shared", [True, False])
def test_the_finished_model_pays_the_penalty_once(encoders, tmp_path, monkeypatch, shared):
    monkeypatch.setattr("metast.method.plus.with_priors", lambda scores, *_: scores)
    monkeypatch.setattr("metast.train.runs.monitoring.collapse", lambda *_: None)

    def bias(penalty, **options):
        settings = {"teacher_steps": 2, "student_steps": 2, "advisers": "", "device": "cpu"}
        settings |= {"start_penalty": penalty, "shared_head": shared}
        data = toy_corpus(24), toy_corpus(20, seed=1)
        tagger = metast.fit(*data, preset="smoke", settings=settings, **options)
        return tagger.network.model.classifier.bias.detach()

    first = {"encoder": encoders["bert"]}
    moved = bias(3, out=tmp_path, **first) - bias(0, **first)
    assert moved.tolist() == pytest.approx([-1, -3, 0, -3, 0, -3, 0], abs=1e-5)
    assert bias(3, init=tmp_path).equal(bias(0, init=tmp_path))


def test_budgets_follow_the_data_unless_the_user_sets_them():
    def settings(shots, pool, words=10, preset="laptop", **changes):
        text = from_tokens(["word"] * words, None)
        return resolve(preset, "supervised", None, changes, ([text] * shots, [text] * pool))[1]

    laptop = BASELINE_PRESETS["laptop"]
    assert settings(380, 10_000) == laptop
    assert settings(15, 10_000) == replace(laptop, teacher_steps=laptop.teacher_steps // 2)
    assert settings(4000, 10_000).teacher_steps == 1.5 * laptop.teacher_steps
    assert settings(380, 20).student_steps == 3
    assert settings(380, 10_000, words=48).student_batch == laptop.student_batch // 4
    assert settings(1, 5, words=64_000).student_steps == laptop.student_steps
    assert settings(15, 20, teacher_steps=999, student_steps=77).teacher_steps == 999
    assert settings(15, 20, preset="paper") == BASELINE_PRESETS["paper"]


def test_a_fresh_student_keeps_its_steps_on_a_small_pool():
    data = toy_corpus(24), toy_corpus(20)
    assert resolve("gpu", "metast", None, {}, data)[1].student_steps == 3000


@pytest.mark.parametrize(("bias", "r", "tag"), [(0, 1, 1), (1, 1, 1), (1.5, 1, 0), (1.5, 2, 1)])
def test_the_first_labels_lean_towards_outside(make_run, bias, r, tag):
    run = make_run(advisers="", outside_bias=bias)
    head = run.network.model.classifier
    head.weight.data.zero_()
    head.bias.data[1] = 1.2
    [labeled] = advised_labels(run, run.pool[:1], r)
    scores = head.bias.detach().clone()
    scores[0] += bias * (r == 1)
    assert set(labeled.window.tags) == {tag}
    assert labeled.confidence == pytest.approx(scores.softmax(0)[tag].item(), abs=1e-5)
