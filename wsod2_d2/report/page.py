"""report.html: one self-contained page, made from the run's own files."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from wsod2_d2.data.files import write_text
from wsod2_d2.evaluation.error_types import TYPES
from wsod2_d2.run_folder import Run
from wsod2_d2.tables import ESTIMATE_METHOD, estimate_advice

_MOST_POINTS = 200
UNMEASURED = (
    "The boxes are unmeasured. A detector can find every tag with boxes that are all wrong, and no "
    "check without true boxes shows that. To measure them, box five photos of each class and "
    "retrain, or give boxed photos to `wsod2 eval`. To draw the boxes:"
)


def measured(run: Run) -> dict[str, Any]:
    """The run's results on the data sets that have true boxes."""
    return {name: x for name, x in run.results().items() if x["mAP"] is not None}


def write_report(run: Run) -> Path:
    run.check_finished()
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    pictures = {path.stem: path for path in sorted(run.root.glob("drawings/*.jpg"))}
    logs = sorted(run.root.glob("stages/*/metrics.json"), key=lambda path: path.stat().st_mtime)
    page = template.render(
        name=run.root.resolve().name,
        cfg=run.cfg,
        classes=run.classes,
        results=measured(run),
        unmeasured=UNMEASURED,
        estimate=run.estimate(),
        estimate_notes=f"{ESTIMATE_METHOD} {estimate_advice(run.estimate())}",
        curves={log.parent.name: _curves(log) for log in logs},
        error_types=TYPES,
        pictures={
            name: base64.b64encode(path.read_bytes()).decode() for name, path in pictures.items()
        },
    )
    write_text(run.root / "report.html", page)
    return run.root / "report.html"


def _curves(log: Path) -> list[dict[str, Any]]:
    """Each loss as points in a 100 x 100 box, with its range."""
    rows = {}
    for line in log.read_text().splitlines():
        try:
            row = json.loads(line)
        except ValueError:
            continue  # cut short by an interruption
        rows[row["iteration"]] = row  # steps that were run again replace the first try
    curves = []
    for name in sorted({key for row in rows.values() for key in row if key.startswith("loss")}):
        points = np.array(
            sorted((step + 1, row[name]) for step, row in rows.items() if name in row)
        )
        parts = np.array_split(points, min(len(points), _MOST_POINTS))
        steps, top = points[-1, 0], max(points[:, 1].max(), 1e-9)
        line = " ".join(
            f"{100 * x / steps:.1f},{100 - 100 * y / top:.1f}"
            for x, y in (p.mean(0) for p in parts)
        )
        curves.append(
            {"name": name, "points": line, "steps": int(steps), "top": top, "last": points[-1, 1]}
        )
    return curves
