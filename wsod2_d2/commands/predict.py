"""`wsod2 predict`: a finished run's detections in new photos and videos.

The first rank lists the files and keeps the results. The ranks share each round of files.
"""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.commands.datasets import check_apart
from wsod2_d2.config.loading import MACHINE_KEYS, flatten
from wsod2_d2.data.files import locked
from wsod2_d2.data.finding import files_under, is_photo
from wsod2_d2.data.images import Photo, file_digest
from wsod2_d2.data.listing import stem
from wsod2_d2.data.video import is_video, read_frames
from wsod2_d2.detector import Detector
from wsod2_d2.drawing.boxes import draw, save_jpeg
from wsod2_d2.drawing.video import video_writer
from wsod2_d2.engine.stages import from_first_rank, gathered, own_share
from wsod2_d2.errors import UserError, listed, printable
from wsod2_d2.progress import progress
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections
from wsod2_d2.writers.disk_map import DiskMap
from wsod2_d2.writers.names import distinct_names
from wsod2_d2.writers.predictions import Predictions, identity
from wsod2_d2.writers.summaries import Entry

_FILES_A_RANK = 64  # in a round: the most work that an interruption of several ranks loses


@dataclass(frozen=True)
class Request:
    run: Run
    sources: Sequence[Path]
    out: Path
    min_score: float
    frame_rate: float
    drawings: bool
    resume: bool


class Task(NamedTuple):
    path: str
    drawing: Path | None


def predict_files(request: Request, cfg: CfgNode) -> None:
    """Called on every rank."""
    finder = _Finder(Detector.of_run(replace(request.run, cfg=cfg)), request)
    if not comm.is_main_process():
        list(_shared(finder, iter(())))
    failure = from_first_rank(lambda: _lead(finder, cfg))
    if failure and comm.is_main_process():
        raise failure
    if failure:
        sys.exit(1)  # the first rank says why


def _lead(finder: "_Finder", cfg: CfgNode) -> UserError | None:
    try:
        faults = _detect_all(finder, cfg)
    except UserError as error:  # before the first round
        list(_shared(finder, iter(())))
        return error
    return UserError(listed("These files could not be used:", faults)) if faults else None


def _detect_all(finder: "_Finder", cfg: CfgNode) -> list[str]:
    """Returns why any file could not be used."""
    request, faults = finder.request, list[str]()
    paths = _listed_files(request)
    with locked(request.out):
        settings, classes = _settings(cfg, request), request.run.classes
        results, todo = Predictions(request.out, settings, classes, request.resume), DiskMap()
        for path in paths:
            try:
                if not results.has(path):
                    todo[path] = True
            except UserError as error:
                faults.append(str(error))
        try:
            outcomes = _shared(finder, _tasks(todo, request))
            for outcome in progress(outcomes, "detecting", len(todo), delay=1, unit="file"):
                if isinstance(outcome, UserError):
                    faults.append(str(outcome))
                else:
                    results.add(outcome)
        finally:
            results.write_summaries()
    counts = f"{results.objects} objects at a score of {request.min_score} or more"
    videos = f" and {results.frames} frames" if results.frames else ""
    print(printable(f"{counts}, in {results.photos} photos{videos}: see {request.out}"))
    return faults


def _shared(finder: "_Finder", tasks: Iterator[Task]) -> Iterator[Entry | UserError]:
    """Every rank works on the first one's `tasks`, and that one gets the outcomes, in order."""
    ranks = comm.get_world_size()
    if ranks == 1:
        yield from finder(tasks)
        return
    while in_round := from_first_rank(lambda: list(itertools.islice(tasks, ranks * _FILES_A_RANK))):
        shares = gathered(list(finder(own_share(in_round))))
        if comm.is_main_process():
            yield from (shares[index % ranks][index // ranks] for index in range(len(in_round)))


def _listed_files(request: Request) -> DiskMap:
    folders, paths, seen = [x for x in request.sources if x.is_dir()], DiskMap(), DiskMap()
    for folder in (request.out, request.out / "drawings"):
        check_apart(folder, folders)
    for source in request.sources:
        found: Iterable[str] = [str(source)]
        if source.is_dir():
            found = (path for path in files_under(source) if is_photo(path) or is_video(path))
        for path in found:
            if not seen.get(os.path.abspath(path)):
                paths[path] = seen[os.path.abspath(path)] = True
    if not paths:
        raise UserError(f"There are no photos or videos in {', '.join(map(str, request.sources))}.")
    return paths


def _tasks(paths: DiskMap, request: Request) -> Iterator[Task]:
    if not request.drawings:
        return (Task(path, None) for path in paths)
    folder = request.out / "drawings"
    taken = (stem(entry.name) for entry in os.scandir(folder)) if folder.is_dir() else ()
    return (
        Task(path, folder / f"{name}.{'mp4' if is_video(path) else 'jpg'}")
        for path, name in zip(paths, distinct_names(paths, taken), strict=True)
    )


def _settings(cfg: CfgNode, request: Request) -> dict[str, Any]:
    """What the results depend on."""
    return {k: value for k, value in flatten(cfg).items() if k not in MACHINE_KEYS} | {
        "the run": file_digest(request.run.root / "run.json"),
        "--min-score": request.min_score,
        "--fps": request.frame_rate,
    }


@dataclass(frozen=True)
class _Finder:
    """Detects and draws. Gives each task's entry for the log, or why its file cannot be used."""

    detector: Detector
    request: Request

    def __call__(self, tasks: Iterable[Task]) -> Iterator[Entry | UserError]:
        for are_videos, same_kind in itertools.groupby(tasks, lambda task: is_video(task.path)):
            yield from (self._videos if are_videos else self._photos)(same_kind)

    def _photos(self, tasks: Iterable[Task]) -> Iterator[Entry | UserError]:
        tasks, ahead = itertools.tee(tasks)
        results = self.detector.detect_each(Photo(task.path) for task in ahead)
        for (photo, found), task in zip(results, tasks, strict=True):
            yield found if isinstance(found, UserError) else self._photo(task, photo, found)

    def _photo(self, task: Task, photo: Photo, found: Detections) -> Entry | UserError:
        objects = found.from_score(self.request.min_score)
        try:
            if task.drawing:
                save_jpeg(draw(photo, objects, self.detector.classes), task.drawing)
            return _entry(task, self._rows(objects))
        except UserError as error:
            return error

    def _videos(self, tasks: Iterable[Task]) -> Iterator[Entry | UserError]:
        return map(self._video, tasks)

    def _video(self, task: Task) -> Entry | UserError:
        rows: list[dict[str, Any]] = []
        times: list[tuple[int, float]] = []

        def photos() -> Iterator[Photo]:
            for number, time, photo in read_frames(task.path, self.request.frame_rate):
                times.append((number, time))
                yield photo

        try:
            with video_writer(task.drawing) if task.drawing else nullcontext() as add_picture:
                for index, (photo, found) in enumerate(self.detector.detect_each(photos())):
                    assert isinstance(found, Detections)
                    objects, (number, time) = found.from_score(self.request.min_score), times[index]
                    rows += [{"frame": number, "time": time} | row for row in self._rows(objects)]
                    if add_picture:
                        add_picture(draw(photo, objects, self.detector.classes), time)
            return _entry(task, rows) | {"frames": times}
        except UserError as error:
            return error

    def _rows(self, objects: Detections) -> list[dict[str, Any]]:
        columns = objects.classes.tolist(), objects.scores.tolist(), objects.boxes.tolist()
        return [
            {"class": self.detector.classes[label], "score": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]


def _entry(task: Task, rows: list[dict[str, Any]]) -> Entry:
    drawing = task.drawing.name if task.drawing else None
    return {"file": task.path, "drawing": drawing, "detections": rows} | identity(task.path)
