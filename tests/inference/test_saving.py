"""Saving over a folder loses nothing of the user's, and never mixes two models."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import FIXTURES, Killed, toy_corpus

from metast import InputError, Tagger, fit

RELEASED = FIXTURES / "ad27d7f"
MINE = '{"city": ["Ulm"]}'


@pytest.fixture(scope="module")
def plain():
    return Tagger.load(FIXTURES / "model_v1", device="cpu")


@pytest.fixture(scope="module")
def listed():
    return Tagger.load(RELEASED / "model", device="cpu")


def test_a_users_own_term_list_outlives_any_save(plain, listed, tmp_path):
    plain.save(folder := tmp_path / "model")
    (folder / "terms.json").write_text(MINE)
    plain.save(folder, overwrite=True)
    assert (folder / "terms.json").read_text() == MINE
    listed.save(folder, overwrite=True)
    assert (folder / "terms.json.bak").read_text() == MINE
    plain.save(folder, overwrite=True)
    assert [file.name for file in folder.glob("terms*")] == ["terms.json.bak"]


def test_training_over_its_own_terms_input_keeps_that_file(plain, encoders, tmp_path):
    plain.save(folder := tmp_path / "model")
    (folder / "terms.json").write_text(MINE)
    quick = {"preset": "smoke", "encoder": encoders["bert"], "settings": {"teacher_steps": 2}}
    fit(toy_corpus(12), out=folder, overwrite=True, terms=folder / "terms.json", **quick)
    assert (folder / "terms.json.bak").read_text() == MINE


def test_an_edited_list_and_a_page_beside_the_folder_are_kept(listed, tmp_path):
    (tmp_path / "model.report.html").write_text("mine")
    listed.save(folder := tmp_path / "model")
    edited = (folder / "terms.json").read_text().replace("Oslo", "Ulm")
    (folder / "terms.json").write_text(edited)
    listed.save(folder)
    kept = {file.name: file.read_text() for file in tmp_path.rglob("*.bak*")}
    assert kept == {"model.report.html.bak": "mine", "terms.json.bak": edited}


def test_an_edited_list_in_a_released_folder_is_kept(listed, tmp_path):
    folder = shutil.copytree(RELEASED / "model", tmp_path / "model")
    edited = (folder / "terms.json").read_text().replace("Oslo", "Ulm")
    (folder / "terms.json").write_text(edited)
    listed.save(folder, overwrite=True)
    assert (folder / "terms.json.bak").read_text() == edited


def test_a_model_takes_the_place_of_all_of_an_export(plain, tmp_path):
    folder = shutil.copytree(RELEASED / "export", tmp_path / "model")
    plain.save(folder, overwrite=True)
    plain.save(fresh := tmp_path / "fresh")
    assert {x.name for x in folder.iterdir()} == {x.name for x in fresh.iterdir()}


def save_until(monkeypatch, tagger, folder, name):
    """Save, and be killed as the file `name` is about to move, or just after the weights have."""
    real = Path.replace

    def replace(file, target):
        if file.name == name:
            raise Killed
        real(file, target)
        if name == "after the weights" and file.name == "model.safetensors":
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", replace)
        tagger.save(folder, overwrite=True)


@pytest.mark.parametrize("name", ["after the weights", "config.json", "metast.json"])
def test_a_kill_leaves_no_mixture_that_loads(plain, tmp_path, monkeypatch, name):
    plain.save(folder := tmp_path / "model")
    config = json.loads((folder / "config.json").read_text().replace("city", "town"))
    other = shutil.copytree(folder, tmp_path / "other")
    (other / "config.json").write_text(json.dumps(config))
    tagger = Tagger.load(other, device="cpu")
    tagger.network.model.classifier.bias.data += 1
    save_until(monkeypatch, tagger, folder, name)
    with pytest.raises(InputError, match="not a saved model"):
        Tagger.load(folder)
    assert (folder / "config.json").exists() == (name == "metast.json")  # for transformers
    tagger.save(folder, overwrite=True)
    assert "town" in Tagger.load(folder).labels


def test_a_kill_while_the_same_model_is_saved_again_loses_nothing(plain, tmp_path, monkeypatch):
    plain.save(folder := tmp_path / "model")
    save_until(monkeypatch, plain, folder, "config.json")
    assert Tagger.load(folder).labels == plain.labels
