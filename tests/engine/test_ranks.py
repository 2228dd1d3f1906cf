import multiprocessing

import mishaps
import pytest
from helpers import tiny, write_boxes

from wsod2_d2 import load_dataset
from wsod2_d2.commands.train import train_run
from wsod2_d2.engine.stages import stored_results
from wsod2_d2.run_folder import Run


@pytest.fixture
def mostly_negatives(tmp_path_factory):
    """Nine photos, of which three have a tag, so most steps leave a rank without positives."""
    photos = [record["file_name"] for record in load_dataset("voc_2012_train").records[:9]]
    tags = ["ball", "crate", "tent", *[""] * 6]
    table = tmp_path_factory.mktemp("data") / "tags.csv"
    table.write_text("\n".join(["file,tags", *map(",".join, zip(photos, tags, strict=True))]))
    return {"DATASETS.TRAIN": (str(table),), "SOLVER.IMS_PER_BATCH": 3}


@pytest.mark.parametrize("name", ["wsod2_voc", "zldn_voc", "retrain_voc", "fast", "boxes"])
def test_two_ranks_outlast_a_slow_stage_and_few_positives(
    name, mostly_negatives, tmp_path, monkeypatch
):
    keys = mostly_negatives | {"OUTPUT_DIR": str(tmp_path / "run")}
    if name == "retrain_voc":
        teacher = train_run(tiny("wsddn_voc", {"OUTPUT_DIR": str(tmp_path / "teacher")}))
        keys["WSOD.TEACHER"] = str(teacher.root)
    if name == "boxes":  # for one class, so that every stage runs
        dataset = load_dataset("voc_2012_train")
        boxes = write_boxes(tmp_path / "boxes.json", dataset, dataset.records[:6], only=["ball"])
        name, keys["WSOD.BOXES"] = "fast", str(boxes)
    monkeypatch.setenv("SHORT_TIME_OUTS", "1")
    arguments = mishaps.train_with_a_slow_rank, tiny(name, keys)
    process = multiprocessing.get_context("spawn").Process(
        target=mishaps.launch_two, args=arguments
    )
    process.start()
    process.join(600)
    assert process.exitcode == 0
    run = Run.open(tmp_path / "run")
    assert "2 x CPU" in (run.root / "log.txt").read_text()
    assert len(list(stored_results(next(run.stage("evaluate").glob("*/"))))) == 7
