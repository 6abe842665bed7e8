"""The service as Label Studio's backend: configurations and predictions."""

import json
import socket
from base64 import b64encode
from pathlib import Path

import pytest
from conftest import FIXTURES
from fastapi.testclient import TestClient
from studio import CREATED, EVENTS, MODEL, PREDICT, SETUP

from metast.integrations import app


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("METAST_TOKEN", raising=False)


@pytest.fixture
def learner(tmp_path):
    with TestClient(app(MODEL, out=tmp_path)) as client:
        yield client


@pytest.fixture(scope="module")
def plain():
    return TestClient(app(FIXTURES / "onnx_v1", token=""))


def test_predictions_have_the_offsets_that_the_browser_gave(plain):
    version = plain.post("/setup", json=SETUP).json()["model_version"]
    for event in EVENTS[1:3]:  # their texts have emoji, and Windows's line ends
        [found] = plain.post("/predict", json=PREDICT | {"tasks": [event["task"]]}).json()[
            "results"
        ]
        keys = "from_name", "to_name", "type", "value"
        shown = [[region[k] for k in keys] for region in event["annotation"]["result"][:2]]
        assert all(region in [[r[k] for k in keys] for r in found["result"]] for region in shown)
        assert found["model_version"] == version and 0 < found["score"] <= 1


def test_imported_suggestions_do_not_set_the_projects_model_version(cli):
    texts = FIXTURES / "texts.txt"
    tasks = json.loads(cli("suggest", FIXTURES / "onnx_v1", texts, "--to", "label-studio")[1])
    assert {found["model_version"] for task in tasks for found in task["predictions"]} == {""}


CITY = '<Labels name="l" toName="t"><Label value="city"/></Labels>'
TEXT, OSLO = '<Text name="t" value="$text"/>', "fly to Oslo on Monday"
FOUND = [("l", "t", 7, "city")]
CONFIGS = {
    "nested": (
        f'<View>{CITY}</View><Text name="t" value="$a.b[1]"/>',
        {"a": {"b": ["", OSLO]}},
        FOUND,
    ),
    "template": (CITY + '<Text name="t" value="fly to $x on Monday"/>', {"x": "Oslo"}, FOUND),
    "lower case": (CITY.lower() + TEXT.lower(), {"text": OSLO}, FOUND),
    "capitals": (CITY.replace("city", "CITY") + TEXT, {"text": OSLO}, [("l", "t", 7, "CITY")]),
    "dynamic": (
        '<Labels name="l" toName="t" value="$o"/>' + TEXT,
        {"text": OSLO, "o": [{"value": "city"}]},
        FOUND,
    ),
    "base64": (
        CITY + TEXT.replace("/>", ' encoding="base64"/>'),
        {"text": b64encode(OSLO.encode()).decode()},
        FOUND,
    ),
    "other tags": (
        '<Text name="u" value="$u"/><Choices name="c" toName="t"/>' + CITY + TEXT,
        {"u": "to Lima", "text": OSLO},
        FOUND,
    ),
    "two controls": (
        CITY + '<Labels name="m" toName="t"><Label value="day-of.week"/></Labels>' + TEXT,
        {"text": OSLO},
        [*FOUND, ("m", "t", 15, "day-of.week")],
    ),
    "two texts": (
        CITY.replace('"t"', '"t,u"') + TEXT + '<Text name="u" value="$u"/>',
        {"text": OSLO, "u": "is it wet in Lima ?"},
        [*FOUND, ("l", "u", 13, "city")],
    ),
    "repeater": (
        '<Repeater on="$a"><Text name="t{{idx}}" value="$a[{{idx}}]"/>'
        + CITY.replace('"t"', '"t{{idx}}"').replace('"l"', '"l{{idx}}"')
        + "</Repeater>",
        {"a": ["thanks a lot", OSLO]},
        [("l1", "t1", 7, "city")],
    ),
    "no text": (CITY + TEXT, {"text": None}, []),
    "half an emoji": (CITY + TEXT, {"text": OSLO + " \ud83d"}, FOUND),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_any_configuration_with_labels_on_a_text(plain, name):
    tags, data, expected = CONFIGS[name]
    body = {"label_config": f"<View>{tags}</View>", "tasks": [{"data": {}}, {"data": data}]}
    assert plain.post("/setup", json={"schema": body["label_config"]}).status_code == 200
    empty, found = plain.post("/predict", content=json.dumps(body)).json()["results"]
    regions = [(r["from_name"], r["to_name"], r["value"]) for r in found["result"]]
    assert [(*names, v["start"], *v["labels"]) for *names, v in regions] == expected
    assert empty["result"] == []


@pytest.mark.parametrize(
    ("config", "saying"),
    [
        ("<View>", "not XML"),
        (f"<View>{TEXT}</View>", "needs a Labels tag"),
        (f'<View>{CITY}<Text name="t" value="$u" valueType="url"/></View>', "not a link"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><View>&b;</View>', "DOCTYPE"),
    ],
)
def test_another_configuration_is_refused_aloud(plain, config, saying, caplog):
    reply = plain.post("/setup", json=SETUP | {"schema": config})
    assert reply.status_code == 422 and saying in reply.text and saying in caplog.text


def test_a_type_with_no_label_is_named(plain, caplog):
    plain.post(
        "/setup", json={"schema": f"<View>{CITY.replace('city', 'music genre')}{TEXT}</View>"}
    )
    assert "no label for city, day-of.week." in caplog.text


def test_no_secret_is_kept_and_no_address_is_called(learner, tmp_path, caplog):
    caplog.set_level("DEBUG")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        address = f"http://127.0.0.1:{ours.getsockname()[1]}"
        bodies = [("/setup", SETUP | {"hostname": address}), ("/setup", SETUP | {"schema": 1})]
        bodies += [("/predict", PREDICT | {"tasks": [{"data": {"body": address}}]})]
        bodies += [("/webhook", CREATED), ("/webhook", CREATED | {"task": 1})]
        replies = [learner.post(path, json=body) for path, body in bodies]
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()
    assert [reply.status_code for reply in replies] == [200, 422, 200, 201, 422]
    seen = [caplog.text.encode(), *(r.content for r in replies)]
    assert "secret-" in json.dumps(SETUP) and "secret-" in json.dumps(CREATED)
    assert b"secret-" not in b"".join([*seen, *map(Path.read_bytes, tmp_path.iterdir())])


COSTLY = {
    "nested": ('<Repeater on="$a">' * 7 + "</Repeater>" * 7, [{"a": [0] * 10}]),
    "growing": (
        '<Repeater on="$a" indexFlag="1">' * 40 + '<Text name="1"/>' + "</Repeater>" * 40,
        [{"a": [0] * 12}],
    ),
    "long template": (TEXT.replace("$text", "$text " * 999), [{"text": "a" * 9999}]),
    "many texts": ("".join(TEXT.replace('"t"', f'"t{n}"') for n in range(999)), [{}] * 9999),
    "many controls": ('<Labels toName="t" value="$a"/>' * 999, [{"a": [{"value": "b"}] * 9999}]),
    "deep": ("<View>" * 9999 + "</View>" * 9999, [{}]),
    "long": ("<View/>" * 200_000, [{}]),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_configuration_cannot_cause_work_out_of_proportion(plain, name):
    tags, tasks = COSTLY[name]
    body = {"label_config": f"<View>{CITY}{TEXT}{tags}</View>"}
    reply = plain.post("/predict", json=body | {"tasks": [{"data": data} for data in tasks]})
    assert reply.status_code == 422 and "labelling configuration" in reply.text


def test_a_large_project_is_not_taken_for_one(plain):
    labels = "".join(f'<Label value="type {n}"/>' for n in range(2000))
    config = f"<View>{CITY.replace('<Label ', labels + '<Label ')}{TEXT}</View>"
    body = {"label_config": config, "tasks": [{"data": {"text": OSLO}}] * 1000}
    results = plain.post("/predict", json=body).json()["results"]
    assert [len(found["result"]) for found in results] == [1] * 1000
