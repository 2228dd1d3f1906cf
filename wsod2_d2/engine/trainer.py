"""Detectron2's training loop, with accumulation, mixed precision anywhere, and exact resume."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, create_ddp_model, hooks
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from torch import Tensor, nn

from wsod2_d2.compat import stop_file_telemetry
from wsod2_d2.config.upgrade import upgraded_weights
from wsod2_d2.engine.checkpoints import Checkpoints
from wsod2_d2.engine.solver import build_optimizer
from wsod2_d2.errors import UserError
from wsod2_d2.modeling.hardware import mixed_precision
from wsod2_d2.progress import progress
from wsod2_d2.structures import Sample

# The steps to run -> this rank's samples for each
Batches = Callable[[range], Iterator[list[Sample]]]
_WRITE_PERIOD = 20
_STOPPING = b"\nSaving after this step. Press Ctrl-C again to quit without saving.\n"


class Trainer(TrainerBase):
    """Trains one stage's model, going on from the checkpoint in `folder` if there is one.

    All randomness follows from the seed and the step, so a checkpoint needs no generator's state.
    """

    def __init__(
        self, cfg: CfgNode, model: nn.Module, batches: Batches, folder: Path, extra: list[HookBase]
    ) -> None:
        super().__init__()
        self.cfg, self.folder, self._batches = cfg, folder, batches
        self._module, self._device = model.train(), next(model.parameters()).device
        devices = {} if self._device.type == "cuda" else {"device_ids": None}
        self.model = create_ddp_model(model, broadcast_buffers=False, **devices)
        self.optimizer = build_optimizer(cfg, model)
        self.scheduler = build_lr_scheduler(cfg, self.optimizer)
        half = mixed_precision(cfg) == torch.float16
        self.scaler = torch.amp.GradScaler(self._device.type, enabled=half)
        self.checkpoints = Checkpoints(folder)
        self._signalled = self._stopping = False
        self.register_hooks(extra)
        if comm.is_main_process():
            folder.mkdir(parents=True, exist_ok=True)
            stop_file_telemetry()
            writers = [JSONWriter(str(folder / "metrics.json")), TensorboardXWriter(str(folder))]
            self.register_hooks([hooks.PeriodicWriter(writers, _WRITE_PERIOD)])

    def _stateful(self) -> dict[str, Any]:
        parts = self._module, self.optimizer, self.scheduler, self.scaler
        return dict(zip(("model", "optimizer", "scheduler", "scaler"), parts, strict=True))

    def fit(self) -> None:
        """Ctrl-C and SIGTERM finish the step, save, and raise KeyboardInterrupt.

        A second Ctrl-C raises it at once.
        """
        start, end = 0, self.cfg.SOLVER.MAX_ITER
        if state := self.checkpoints.load_latest():
            start, state["model"] = state["step"], upgraded_weights(state["model"])
            for name, part in self._stateful().items():
                if state[name]:  # the scaler has none unless it was in use
                    part.load_state_dict(state[name])
            del state
        self._data = self._batches(range(start, end))
        self._bar = progress(None, self.folder.name, end, initial=start, unit="step")
        with self._bar, self._catching_signals(), contextlib.closing(self._data):  # type: ignore[type-var]
            self.train(start, end)

    def run_step(self) -> None:
        started = time.perf_counter()
        try:
            samples = next(self._data)
        except (RuntimeError, OSError, EOFError):
            if self._signalled:
                self._save(self.iter)  # a signal to the whole process group ended the workers
                raise KeyboardInterrupt from None
            raise
        waited = time.perf_counter() - started
        seeds = np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))

        self.optimizer.zero_grad()
        losses = self._share(self._accumulate(samples))
        clipping = self.cfg.SOLVER.CLIP_GRADIENTS
        if clipping.ENABLED:
            self.scaler.unscale_(self.optimizer)
            if clipping.CLIP_TYPE == "value":
                nn.utils.clip_grad_value_(self._module.parameters(), clipping.CLIP_VALUE)
            else:
                nn.utils.clip_grad_norm_(
                    self._module.parameters(), clipping.CLIP_VALUE, clipping.NORM_TYPE
                )
        self.storage.put_scalar("lr", self.optimizer.param_groups[0]["lr"], smoothing_hint=False)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        self.storage.put_scalars(
            **losses,
            total_loss=sum(losses.values()),
            data_time=waited,
            time=time.perf_counter() - started,
        )

    def after_step(self) -> None:
        super().after_step()
        loss = self.storage.history("total_loss").avg(50)
        self._bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        self._bar.update()
        if self._stopping or (self.iter + 1) % self.cfg.SOLVER.CHECKPOINT_PERIOD == 0:
            self._save(self.iter + 1)
            comm.synchronize()
        if self._stopping:
            raise KeyboardInterrupt

    def _accumulate(self, samples: list[Sample]) -> dict[str, Tensor]:
        """Backpropagate this rank's part of the batch's mean loss, a few images at a time."""
        size, totals = self.cfg.SOLVER.IMS_PER_PASS, dict[str, Any]()
        for first in range(0, len(samples), size):
            part = samples[first : first + size]
            share = len(part) / self.cfg.SOLVER.IMS_PER_BATCH
            deferred = comm.get_world_size() > 1 and first + size < len(samples)
            with self.model.no_sync() if deferred else contextlib.nullcontext():
                losses = self.model(part)
                # DistributedDataParallel divides by the number of ranks.
                self.scaler.scale(sum(losses.values()) * (share * comm.get_world_size())).backward()
            for name, loss in losses.items():
                totals[name] = totals.get(name, 0) + loss.detach() * share
        return totals

    def _share(self, losses: dict[str, Tensor]) -> dict[str, float]:
        """The whole batch's losses. The ranks also agree here on whether to stop."""
        signalled = torch.full((), float(self._signalled), device=self._device)
        values = torch.stack([*losses.values(), signalled])
        if comm.get_world_size() > 1:
            dist.all_reduce(values)
        *sums, stop = values.tolist()
        self._stopping = bool(stop)
        if not np.isfinite(sums).all():
            raise UserError(
                f"Training diverged at step {self.iter}. "
                "Lower SOLVER.BASE_LR, or turn on SOLVER.CLIP_GRADIENTS."
            )
        return dict(zip(losses, sums, strict=True))

    def _save(self, step: int) -> None:
        if comm.is_main_process():
            state = {name: part.state_dict() for name, part in self._stateful().items()}
            self.checkpoints.save(step, state | {"step": step})

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        pressed = False

        def note(number: int, _: object) -> None:
            # A launcher passes Ctrl-C on as SIGTERM, so one press can bring both signals.
            nonlocal pressed
            if number == signal.SIGINT and pressed:
                raise KeyboardInterrupt
            if not self._signalled and comm.is_main_process():
                os.write(2, _STOPPING)  # `print` may be in the middle of the progress bar
            self._signalled, pressed = True, pressed or number == signal.SIGINT

        main = threading.current_thread() is threading.main_thread()
        caught = (signal.SIGINT, signal.SIGTERM) if main else ()
        previous = {number: signal.signal(number, note) for number in caught}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
