"""An OICR or WSOD² run's final detector, beside the WSDDN stream that teaches its branches.

DETECTRON2_DATASETS=... ./run python benchmarks/wsddn_stream.py RUN DATA [--every N]
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.engine.exits import as_command
from wsod2_d2.papers.wsddn import WSDDNROIHeads
from wsod2_d2.recipes.evaluating import detect_and_score
from wsod2_d2.tables import table


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data")
    parser.add_argument("--every", type=int, default=1, help="score every Nth photo")
    args = parser.parse_args()

    def scores() -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as folder:
            _, result = detect_and_score(detector, dataset, Path(folder))
        return result["mAP"], result["CorLoc"]

    with as_command(resumes=False):
        detector, dataset = Detector.load(args.run, cached=True), load_dataset(args.data)
        dataset = replace(dataset, records=dataset.records[:: args.every])
        rows = [("final detector", *scores())]
        heads = detector.models[0].roi_heads
        heads.image_predictions = partial(WSDDNROIHeads.image_predictions, heads)
        rows.append(("WSDDN stream", *scores()))
    print(table((f"{len(dataset.records)} photos", "mAP", "CorLoc"), rows))


if __name__ == "__main__":
    main()
