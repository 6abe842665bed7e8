"""Pseudo-labels that are drawn from the teacher, as the authors' code draws them."""

import numpy as np
import pytest
import torch
from conftest import Killed, toy_corpus

import metast
from metast.engine.pool import dropout_scores, pool_scores
from metast.method.algorithm import hard_labels
from metast.method.self_training import student_objective, uniform_weights
from metast.train.presets import resolve


def test_the_teacher_keeps_its_dropout_and_more_passes_are_calmer(make_run, device):
    def distance(**changes):
        run = make_run(device=device, **changes)
        noisy, clean = (np.exp(np.vstack(f(run, run.pool))) for f in (dropout_scores, pool_scores))
        assert not run.network.training
        np.testing.assert_allclose(noisy.sum(1), 1, atol=1e-5)
        return np.abs(noisy - clean).mean()

    assert distance(dropout=0) < 1e-6
    assert distance(dropout_passes=1) > 2 * distance(dropout_passes=16) > 1e-4


@pytest.mark.parametrize("kind", ["argmax", "sampled"])
def test_each_batch_draws_anew_from_the_teachers_probabilities(make_run, kind):
    run = make_run(pseudo_labels=kind, gold_batch=0)
    head = run.network.model.classifier
    head.weight.data.zero_()
    head.bias.data = torch.tensor([0.6, 0.3, 0.1, 0, 0, 0, 0]).log().clamp(min=-50)
    seen = []

    def noting(state):
        seen.append(np.concatenate([window.tags for window in state.windows]))
        assert np.allclose(state.confidence, np.array([0.6, 0.3, 0.1])[seen[-1]], atol=1e-5)
        return uniform_weights(state)

    objective = student_objective(run, [hard_labels(run, run.pool, 1)] * 20, noting)
    for step in range(20):
        objective(step)
    shares = np.bincount(np.concatenate(seen), minlength=3) / sum(map(len, seen))
    assert shares == pytest.approx([1, 0, 0] if kind == "argmax" else [0.6, 0.3, 0.1], abs=0.03)
    assert (seen[0] == seen[1]).all() == (kind == "argmax")


@pytest.mark.parametrize("at", [4, 6, 7])  # between two blocks of the pool, and in the student
def test_a_killed_run_draws_the_same_labels(encoders, stop, tmp_path, monkeypatch, at):
    monkeypatch.setattr("metast.engine.pool.BLOCK", 20)

    def weights(out):
        settings = {"pseudo_labels": "sampled", "teacher_steps": 2, "rounds": 1, "device": "cpu"}
        given = {"method": "metast", "preset": "smoke", "encoder": encoders["bert"]}
        tagger = metast.fit(toy_corpus(24), toy_corpus(40, 1), out=out, settings=settings, **given)
        return tagger.network.model.classifier.weight

    whole = weights(None)
    stop.count, stop.at = 0, at
    with pytest.raises(Killed):
        weights(tmp_path)
    stop.at = None
    assert weights(tmp_path).equal(whole)


@pytest.mark.parametrize(
    ("preset", "labels"), [("laptop", "argmax"), ("gpu", "sampled"), ("paper", "sampled")]
)
def test_metast_has_a_fresh_student_and_the_labels_that_were_measured(preset, labels):
    _, settings = resolve(preset, "metast", None, {})
    assert (settings.pseudo_labels, settings.dropout) == (labels, 0.1)
    assert (settings.continue_student, settings.gold_batch) == (False, 0)


def test_another_kind_of_label_is_refused():
    with pytest.raises(metast.InputError, match="Choose from: argmax, sampled"):
        resolve("smoke", "metast", None, {"pseudo_labels": "fuzzy"})
