"""Train on generated, tagged scenes; print mAP and CorLoc; save drawings."""

import argparse
import os
import tempfile
from pathlib import Path

from wsod2_d2.cli import train_net
from wsod2_d2.config.loading import shipped_configs
from wsod2_d2.data.scenes import write_scenes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a new folder (default: one under output/)")
    out = parser.parse_args().out
    if out is None:
        Path("output").mkdir(exist_ok=True)
        out = Path(tempfile.mkdtemp(prefix="demo-", dir="output"))
    write_scenes(out / "scenes" / "VOC2012", {"train": 150, "val": 50}, clutter=1)
    os.environ["DETECTRON2_DATASETS"] = str(out / "scenes")
    train_net.main(
        ["--config-file", str(shipped_configs() / "demo.yaml"), "OUTPUT_DIR", str(out / "run")]
    )
    print(f"Look at the drawings in {out / 'run' / 'drawings'}")


if __name__ == "__main__":
    main()
