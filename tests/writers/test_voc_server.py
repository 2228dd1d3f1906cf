import numpy as np

from wsod2_d2.data.records import TaggedDataset
from wsod2_d2.structures import Detections
from wsod2_d2.writers.voc_server import write_server_files


def test_one_file_a_class_with_voc_corners_and_whole_scores(tmp_path):
    dataset = TaggedDataset("test", [], [{"image_id": "2008_000001"}], {})
    scores = np.array([1.2345678e-9], np.float32)
    found = Detections(np.array([[0, 4.5, 10, 20]]), scores, np.array([1]))
    write_server_files(tmp_path, dataset, ["cat", "<b>=1+1/é"], [found])
    files = {path.name: path.read_text().split() for path in tmp_path.iterdir()}
    image, score, *corners = files.pop("comp4_det_test_%3Cb%3E=1+1%2Fé.txt")
    assert (image, float(score)) == ("2008_000001", scores.item())
    assert [float(corner) for corner in corners] == [1, 5.5, 10, 20]
    assert files == {"comp4_det_test_cat.txt": []}
