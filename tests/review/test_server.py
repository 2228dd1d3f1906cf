import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import tiny, write_boxes
from pycocotools.coco import COCO

from wsod2_d2 import load_dataset
from wsod2_d2.commands.review import open_session
from wsod2_d2.commands.train import train_run
from wsod2_d2.errors import UserError
from wsod2_d2.review.order import review_order
from wsod2_d2.review.server import listen, make_app, user_secret
from wsod2_d2.review.suggestions import Suggestion
from wsod2_d2.structures import Detections

EDIT = {"boxes": [{"label": 1, "corners": [10.5, 20, 110, 220.25]}], "tags": [1]}


class Page:
    def __init__(self, run, **options):
        self.session = open_session(run, **options)
        self.client = make_app(self.session, "s").test_client()
        self.ids = list(self.session.run.photos)

    def get(self, path):
        return self.client.get(f"/s/api/{path}").json

    def put(self, photo, edit=EDIT, revision="", **options):
        body = {"edit": edit, "revision": revision, "file": str(self.session.file.path)}
        return self.client.put(f"/s/api/photos/{self.ids[photo]}", json=body, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_edit_is_coco_at_once_and_nothing_else_changes(run, trained):
    before, page = contents(run) | contents(trained / "photos"), Page(run)
    assert page.put(0).status_code == 200
    coco = COCO(run.with_name("birds-boxes.json"))
    assert [x["bbox"] for x in coco.anns.values()] == [[10.5, 20, 99.5, 200.25]]
    assert coco.imgs[1]["neg_category_ids"] == [1]
    assert load_dataset(str(page.session.file.path)).truth[1].boxes.tolist() == [
        EDIT["boxes"][0]["corners"]
    ]
    assert Page(run).get(f"photos/{page.ids[0]}") == page.get(f"photos/{page.ids[0]}")
    assert before == contents(run) | contents(trained / "photos")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8765"},
        {"Host": "localhost.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_site_can_neither_read_nor_change(run, headers):
    page = Page(run)
    picture = f"/s/pictures/{page.ids[0]}/screen"
    assert page.client.get(picture, headers=headers).status_code == 403
    assert page.put(0, headers=headers).status_code == 403
    assert page.client.post("/s/api/training", headers=headers).status_code == 403
    assert not page.session.file.path.exists()
    tunnel = {"Host": "localhost:9999", "Origin": "http://localhost:9999"}
    assert page.client.get(picture, headers=tunnel).mimetype == "image/jpeg"


def test_only_the_runs_photos_are_served_and_only_on_loopback(run):
    page = Page(run)
    for path in (
        "/",
        f"/wrong/pictures/{page.ids[0]}/screen",
        "/s/pictures/..%2f..%2frun.json/screen",
        f"/s/pictures/{'0' * 32}/screen",
        "/s/static/../server.py",
        "/s/static/..%2fserver.py",
    ):
        assert page.client.get(path).status_code == 404
    server = listen(page.client.application, 0)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    with pytest.raises(UserError, match="Cannot listen"):
        listen(page.client.application, int(server.effective_port))
    server.close()
    assert user_secret() == user_secret() != ""


@pytest.mark.parametrize(
    "edit",
    [
        {"boxes": [{"label": -1, "corners": [0, 0, 9, 9]}], "tags": []},
        {"boxes": [{"label": 0, "corners": [0, 0, 999, 9]}], "tags": []},
        {"boxes": [{"label": 0, "corners": [0, 0, "nan", 9]}], "tags": []},
        {"boxes": []},
        "text",
    ],
)
def test_a_bad_edit_changes_nothing(run, edit):
    page = Page(run)
    revision, before = page.put(0).json["revision"], page.session.file.path.read_bytes()
    assert page.put(0, edit, revision).status_code == 422
    assert page.session.file.path.read_bytes() == before


def test_two_servers_lose_none_of_each_others_edits(run):
    pages = [Page(run), Page(run)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda first: [pages[first].put(i) for i in range(first, 8, 2)], (0, 1)))
    assert [page.get("state")["checked"] for page in pages] == [8, 8]
    stale = pages[1].put(0, {"boxes": [], "tags": []})
    assert stale.status_code == 409 and len(stale.json["edit"]["boxes"]) == 1
    assert pages[1].put(0).status_code == 200  # the same edit again, as after a lost answer
    assert pages[1].put(0, None, stale.json["revision"]).json["edit"] is None


@pytest.mark.parametrize("text", ['{"images": []}', '{"info": {"wsod2_review_format": 1', ""])
def test_another_or_a_damaged_file_is_never_overwritten(run, text):
    run.with_name("birds-boxes.json").write_text(text)
    with pytest.raises(UserError, match="left as it is"):
        open_session(run)
    assert run.with_name("birds-boxes.json").read_text() == text


def test_boxes_follow_moved_photos_and_wait_for_missing_ones(run, trained, tmp_path):
    page = Page(run)
    page.put(0), page.put(2)
    moved = shutil.copytree(trained / "photos", tmp_path / "moved")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace(str(trained), str(tmp_path / "gone")))
    with pytest.raises(UserError, match="If they have moved.*--data"):
        open_session(run)
    (moved / "<script>" / "<i>0.jpg").rename(tmp_path / "away.jpg")
    assert Page(run, data=str(moved)).get("state")["checked"] == 1
    (image,) = json.loads(page.session.file.path.read_text())["images"]
    assert image["file_name"] == "moved/<script>/<i>1.jpg"
    (tmp_path / "away.jpg").rename(moved / "<script>" / "renamed.jpg")
    assert Page(run, data=str(moved)).get("state")["checked"] == 2


def test_another_tools_boxes_are_copied_and_left_alone(tmp_path):
    dataset = load_dataset("voc_2012_train")
    records = [record for record in dataset.records if record["tags"]][:5]
    theirs = write_boxes(tmp_path / "theirs.json", dataset, records)
    before = theirs.read_bytes()
    values = {"OUTPUT_DIR": str(tmp_path / "run"), "WSOD.BOXES": str(theirs), "WSOD.REPORT": False}
    page = Page(train_run(tiny("fast", values)).root)
    assert page.get("state")["checked"] == 5 and theirs.read_bytes() == before
    edit = page.get(f"photos/{page.get('queue')[-1]}")["edit"]
    expected = dataset.truth[records[-1]["image_id"]].boxes.tolist()
    assert [box["corners"] for box in edit["boxes"]] == expected


def test_cancelling_or_failing_leaves_no_run_and_keeps_the_boxes(run):
    page = Page(run)
    assert page.client.post("/s/api/training").status_code == 400
    page.put(0)
    saved = page.session.file.path.read_bytes()
    assert page.client.post("/s/api/training").json["training"]["state"] == "running"
    assert page.client.post("/s/api/training").status_code == 400
    assert page.client.delete("/s/api/training").json["training"]["state"] == "cancelled"
    assert page.session.file.path.read_bytes() == saved
    page.client.post("/s/api/training")
    page.session.file.path.write_text("{")
    while page.session._training.is_running:
        time.sleep(0.1)
    assert "not valid JSON" in page.session._training.status()["message"]
    assert not run.with_name("birds-2").exists()


def suggestion(tag, seen=None, score=0.5):
    label = np.array([tag if seen is None else seen])
    return Suggestion("", [tag], Detections(np.float32([[0, 0, 9, 9]]), np.float32([score]), label))


def order_of(photos, checked, boxed, copies=()):
    def thumbnail(key):
        key = copies[0] if key in copies else key
        return np.random.default_rng(list(photos).index(key)).integers(256, size=99)

    return review_order(photos, checked, np.array(boxed), thumbnail)


def test_a_classs_first_photos_are_in_file_order_and_then_come_doubtful_ones():
    photos = {key: suggestion(0, score=0.9 - 0.1 * i) for i, key in enumerate("abcdefghi")}
    assert "".join(order_of(photos, [], [0])) == "abcdeihgf"
    assert "".join(order_of(photos, ["a", "b", "d"], [3])) == "ceihgf"


def test_the_order_has_every_class_early_then_wrong_tags_and_copies_last():
    photos = {f"cat{i}": suggestion(0) for i in range(9)}
    photos |= {"dog": suggestion(1), "owl": suggestion(2), "wrong": suggestion(0, seen=1)}
    order = order_of(photos, ["cat0"], [1, 0, 0], copies=["cat0", "cat2"])
    assert sorted(order) == sorted(set(photos) - {"cat0"})
    assert set(order[:2]) == {"dog", "owl"} and "wrong" in order[2:7] and order[-1] == "cat2"
