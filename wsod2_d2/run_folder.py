"""A run's folder: all that prediction needs, wherever it is moved.

run.json      the format's version, the class names, and digests of the training data and boxes
config.yaml   the settings
models/       finished weights, a file for each stage that trains, and one for a frozen backbone
stages/       each stage's own work
results.json  scores, by data set
estimate.json with --boxes: each class's accuracy, estimated on those
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from wsod2_d2.config.loading import MACHINE_KEYS, changed, load_config, to_yaml, values_under
from wsod2_d2.config.upgrade import RUN_FORMAT
from wsod2_d2.data.files import file_stem, write_json, write_text
from wsod2_d2.errors import UserError

_OWN_NAMES = (
    "config.yaml",
    "models",
    "stages",
    "results.json",
    "estimate.json",
    "mistagged.csv",
    "drawings",
    "report.html",
)


@dataclass(frozen=True)
class Run:
    root: Path
    cfg: CfgNode
    classes: list[str]
    models: list[str]  # the stages whose models, averaged, are the detector
    data_digest: str
    boxes_digest: str = ""  # of the drawn boxes, if it learned from any

    @staticmethod
    def exists(root: Path) -> bool:
        return (root / "run.json").is_file()

    def create(self) -> None:
        config, text = self.root / "config.yaml", to_yaml(self.cfg)
        taken = [name for name in _OWN_NAMES if (self.root / name).exists()]
        # The same config alone is what a start that was cut short leaves.
        if taken and (taken != [config.name] or config.read_bytes() != text.encode()):
            raise UserError(f"{self.root} is not a run, yet holds {taken[0]}. Choose a new folder.")
        manifest = {
            "format": RUN_FORMAT,
            "classes": self.classes,
            "models": self.models,
            "data_digest": self.data_digest,
            "boxes_digest": self.boxes_digest,
        }
        write_text(config, text)
        write_json(self.root / "run.json", manifest)

    @classmethod
    def open(cls, root: str | Path) -> "Run":
        root = Path(root)
        if not cls.exists(root):
            raise UserError(f"{root} is not a run: it has no run.json.")
        try:
            manifest = json.loads((root / "run.json").read_bytes())
            if manifest["format"] > RUN_FORMAT:
                raise UserError(f"{root} was written by a newer wsod2_d2. Upgrade to open it.")
            fields = [manifest[key] for key in ("classes", "models", "data_digest")]
            fields.append(manifest.get("boxes_digest", ""))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{root / 'run.json'} is damaged: {error!r}") from None
        return cls(root, load_config(root / "config.yaml"), *fields)

    def on_machine_of(self, cfg: CfgNode, also: tuple[str, ...] = ()) -> "Run":
        """With `cfg`'s device, workers and cache, and its keys that start as one of `also`."""
        return replace(self, cfg=changed(self.cfg, values_under(cfg, MACHINE_KEYS + also)))

    @property
    def is_finished(self) -> bool:
        return all(self.weights(stage).is_file() for stage in self.models)

    def check_finished(self) -> None:
        if not self.is_finished:
            raise UserError(f"{self.root} has not finished training. Go on with --resume.")

    def stage(self, name: str) -> Path:
        return self.root / "stages" / name

    def weights(self, stage: str) -> Path:
        return self.root / "models" / f"{file_stem(stage)}.safetensors"

    def results(self) -> dict[str, Any]:
        return self._read("results.json")

    def estimate(self) -> dict[str, Any]:
        """By class. Empty for a run without drawn boxes."""
        return self._read("estimate.json")

    def _read(self, name: str) -> dict[str, Any]:
        path = self.root / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    def add_result(self, dataset: str, result: dict[str, Any]) -> None:
        write_json(self.root / "results.json", self.results() | {dataset: result})
