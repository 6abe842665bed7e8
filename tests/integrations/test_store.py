"""What the service keeps of Label Studio's messages, and which labels of a text win."""

import json
import os
import shutil
from copy import deepcopy

import pytest
from conftest import FIXTURES, toy_corpus
from fastapi.testclient import TestClient
from studio import (
    CREATED,
    EVENTS,
    LEFT,
    MODEL,
    PREDICT,
    SETUP,
    TRAIN,
    TYPES,
    annotating,
    changed,
    config,
    finished,
    kept,
    send,
    unmarked,
)

from metast import Example, InputError
from metast.integrations import app

OSLO = Example("soup in Oslo", [(8, 12, "city")])
SOUP = Example("soup in Lima", [(0, 4, "dish"), (8, 12, "city")])


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("METAST_TOKEN", raising=False)


@pytest.fixture
def learner(tmp_path):
    with TestClient(app(MODEL, out=tmp_path)) as client:
        yield client


def test_messages_may_repeat_and_come_in_any_order(learner, tmp_path):
    send(learner, *EVENTS[:-1], *reversed(EVENTS[:-1]))
    assert kept(tmp_path) == LEFT and learner.get("/model").json()["annotations"] == 2


def test_which_labels_of_a_text_are_used(learner, tmp_path, caplog):
    regions = CREATED["annotation"]["result"]
    send(
        learner, CREATED, changed(CREATED, id=8, result=regions[:1], updated_at="2999-01-01T00:00Z")
    )
    assert kept(tmp_path) == [LEFT[0][:1]]
    wide = regions[0] | {"value": {"start": 14, "end": 28, "labels": ["dish"]}}
    send(learner, changed(CREATED, id=9, result=[*regions[:2], wide], ground_truth=True))
    assert kept(tmp_path) == [[("Oslo on Monday", "dish"), *LEFT[0][:2]]]
    wide["value"]["end"] = 999
    send(learner, changed(CREATED, id=9, result=[wide], ground_truth=True))
    assert kept(tmp_path) == [LEFT[0][:1]] and "Annotation 9 is left out" in caplog.text


def test_a_type_that_nobody_looked_for_is_not_taught_as_absent(learner, tmp_path):
    event = deepcopy(CREATED)
    event["project"]["label_config"] = SETUP["schema"].replace('<Label value="music genre"/>', "")
    send(learner, event)
    assert unmarked(tmp_path, toy_corpus(2)) == [["music genre"], ["dish"], ["dish"]]


@pytest.mark.parametrize("before", [TYPES, ["city"]], ids=["a new type", "the model's too"])
def test_a_label_that_is_added_was_not_looked_for_earlier(learner, tmp_path, before):
    after = [*TYPES, "dish"]
    send(learner, annotating(1, OSLO, before), annotating(2, SOUP, after))
    expected = [sorted(set(after) - set(before)), []]
    assert unmarked(tmp_path) == expected
    send(learner, changed(annotating(1, OSLO, after), ground_truth=True))
    assert unmarked(tmp_path) == expected
    send(learner, annotating(1, Example(OSLO.text, [(0, 4, "dish")]), after))
    assert unmarked(tmp_path) == [[], []]


def test_renaming_the_text_tag_empties_no_annotation(learner, tmp_path):
    renamed = {"action": "PROJECT_UPDATED", "project": {"id": 1, "label_config": config(name="b")}}
    send(learner, annotating(1, OSLO), renamed, annotating(2, SOUP, name="b"))
    assert kept(tmp_path) == [[("Oslo", "city")], [("soup", "dish"), ("Lima", "city")]]


@pytest.mark.parametrize("at", ["0001-01-01T00:00", "0001-01-01T00:00+23:00", "9999-12-31T23:59"])
def test_any_date_is_stored(learner, tmp_path, at):
    send(learner, annotating(1, OSLO, at=at))
    assert kept(tmp_path) == [[("Oslo", "city")]]


def test_a_new_installation_does_not_replace_annotations(learner, tmp_path):
    other = deepcopy(changed(EVENTS[2], id=CREATED["annotation"]["id"]))
    other["project"]["created_at"] = "2999-01-01T00:00:00Z"
    send(learner, CREATED, other)
    assert len(kept(tmp_path)) == 2


def test_what_is_not_stored_is_not_acknowledged(learner, tmp_path):
    assert learner.post("/webhook", json=CREATED, headers={"Origin": "null"}).status_code == 403
    assert kept(tmp_path) == []
    (tmp_path / "annotations.sqlite").write_text("damaged " * 99)
    reply = learner.post("/webhook", json=CREATED)
    assert reply.status_code == 503 and tmp_path.name not in reply.text


def test_a_service_that_does_not_train_still_keeps_annotations(tmp_path):
    client = TestClient(app(shutil.copytree(FIXTURES / "onnx_v1", tmp_path / "model")))
    send(client, EVENTS[0])
    folder = tmp_path / "model-retrained"
    assert not folder.exists()
    folder.write_text("in the way")
    assert client.post("/webhook", json=CREATED).status_code == 503
    folder.unlink()
    send(client, *EVENTS[:-1])
    assert client.post("/webhook", json=TRAIN).status_code == 409
    assert kept(folder) == LEFT and (folder / "annotations.sqlite").stat().st_mode & 0o077 == 0


def test_two_services_do_not_share_a_folder(learner, tmp_path):
    with pytest.raises(InputError, match="Another service"):
        app(MODEL, out=tmp_path)


PROJECT, LATER = CREATED["project"], "2027-01-01T00:00Z"
EMPTY = PROJECT | {"total_annotations_number": 0}
DRAFTED = PREDICT["tasks"][0] | {"updated_at": LATER}
DELETIONS = {
    "the project": ("/webhook", {"action": "PROJECT_DELETED", "project": {"id": 1}}),
    "all tasks": ("/webhook", {"action": "TASKS_DELETED", "tasks": [{"id": 1}]}),
    "unreported, then an import": (
        "/webhook",
        {"action": "TASKS_CREATED", "project": EMPTY, "tasks": [{"id": 9, "created_at": LATER}]},
    ),
    "unreported, then training": ("/webhook", {"action": "START_TRAINING", "project": EMPTY}),
    "a draft": ("/predict", PREDICT | {"tasks": [DRAFTED]}),
}


@pytest.mark.parametrize("name", DELETIONS)
def test_what_label_studio_deletes_leaves_the_store(learner, tmp_path, name):
    event = changed(CREATED, updated_at="2020-01-02T00:00Z")
    send(learner, annotating(1, SOUP), event)  # the first is another installation's
    route, body = DELETIONS[name]
    assert learner.post(route, json=body).is_success
    send(learner, event)  # which comes again, late
    finished(learner)
    assert kept(tmp_path) == [[("soup", "dish"), ("Lima", "city")]]
    assert b"Monday" not in (tmp_path / "annotations.sqlite").read_bytes()


def test_only_a_whole_and_newer_list_of_annotations_deletes(learner, tmp_path):
    send(learner, CREATED)
    listing = DRAFTED | {"annotations": [{"id": 1}], "total_annotations": 1}
    for task in PREDICT["tasks"][0], listing, DRAFTED | {"total_annotations": 1}:
        assert learner.post("/predict", json=PREDICT | {"tasks": [task]}).is_success
    unnamed = learner.post("/webhook", json={"action": "ANNOTATIONS_DELETED"})
    assert unnamed.status_code == 202 and kept(tmp_path) == LEFT[:1]


@pytest.mark.parametrize(("day", "expected"), [(30, LEFT[0][:1]), (28, LEFT[0])])
def test_the_newer_of_an_export_and_the_store_wins(
    learner, tmp_path, tmp_path_factory, day, expected
):
    send(learner, changed(CREATED, ground_truth=True))  # on the 29th
    work = CREATED["annotation"]
    work = work | {"result": work["result"][:1], "updated_at": f"2026-12-{day}T00:00:00Z"}
    export = tmp_path_factory.mktemp("files") / "export.json"
    export.write_text(json.dumps([CREATED["task"] | {"annotations": [work]}]))
    assert kept(tmp_path, export) == [expected]


def test_another_file_dates_from_when_its_labels_were_first_seen(
    learner, tmp_path, tmp_path_factory
):
    def saved(label, year):
        spans = [{"start": 8, "end": 12, "label": label}]
        file.write_text(json.dumps({"text": OSLO.text, "spans": spans}))
        os.utime(file, (seconds := (year - 1970) * 365.25 * 86400, seconds))
        return kept(tmp_path, file)[0][0][1]

    file = tmp_path_factory.mktemp("files") / "shots.jsonl"
    send(learner, annotating(1, OSLO))  # in 2020
    assert [saved("old", 2019), saved("old", 2021), saved("new", 2021)] == ["city", "city", "new"]


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_store_of_the_first_format_opens_whole(tmp_path, calibrated):
    folder = shutil.copytree(FIXTURES / "service_store_v1", tmp_path / "store")
    model = shutil.copytree(MODEL, tmp_path / "model")
    if calibrated:
        record = json.loads((model / "metast.json").read_bytes())
        record["calibration"] = {"slope": 0.5, "shift": 0.0}
        (model / "metast.json").write_text(json.dumps(record))
    for _ in range(2):
        with TestClient(app(model, out=folder)) as client:
            send(client, *EVENTS[:-1])  # what was deleted stays so
            state = client.get("/model").json()
        assert (state["folder"], state["annotations"]) == ("store/model-1", 3)
        # Its first annotation is from before `dish` was added and the Text tag was renamed.
        assert kept(folder)[0] == [("Oslo", "city")] and sorted(kept(folder)[1:]) == sorted(LEFT)
        assert "dish" in unmarked(folder)[0] and "dish" not in unmarked(folder)[1]
