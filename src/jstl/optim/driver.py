"""Runs the training loop from the host, in chunks, with callbacks and checkpoints between them."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jstl import rows
from jstl.optim import loop
from jstl.optim.checkpoint import Checkpoint, Identity, Journal, data_digest, deferred_interrupt
from jstl.optim.minibatch import Minibatch
from jstl.optim.problem import Problem, State
from jstl.optim.result import Report, Result, Status
from jstl.optim.stopping import Best, EarlyStopping
from jstl.rows.placement import Placement
from jstl.rows.split import Split
from jstl.runtime import activity, checks, device
from jstl.runtime.aliases import FilePath, Json, PyTree

Callbacks = Iterable[Callable[[Report], object] | EarlyStopping]
CheckpointLike = Checkpoint | FilePath | None

_CHUNK_SECONDS = 0.4  # how long Ctrl-C may have to wait; no result depends on it
_MAX_CHUNK = 1024
_BRIEF_WORK = 1e9  # rows times parameters; below it, compiling outlasts training

_start = device.program(loop.start)
_settle = device.program(Minibatch.settle)
_evaluate = device.program(lambda loss, params, data: loss(params, data))


class Stage(NamedTuple):
    """One run of the training loop within a fit."""

    name: str
    problem: Problem
    solver: loop.Solver
    max_steps: int
    sample: PyTree  # of the data, for callbacks
    tolerance: float | None = None
    key: Array | None = None
    validate: Callable[[PyTree], dict[str, Array]] | None = None
    image_shape: tuple[int, ...] | None = None
    stops_early: bool = True  # whether EarlyStopping applies
    needs_full_loss: bool = True  # after minibatches, that takes one more pass
    as_reported: Callable[[PyTree], PyTree] | None = None  # from the variables to a model's params

    def reported(self, variables: PyTree) -> PyTree:
        return self.as_reported(variables) if self.as_reported else variables


class _Progress(NamedTuple):
    state: State
    losses: np.ndarray
    best: Best | None


class Run:
    """The callbacks, checkpoint and devices that the stages of a fit share. A context manager.

    Attributes:
        results: Of each stage so far, without its parameters.
    """

    def __init__(self, callbacks: Callbacks, placement: Placement, doing: str = "training") -> None:
        self.placement, self.hosts = placement, placement.hosts
        self.results: dict[str, Result] = {}
        self._callbacks, self._stopping = _sort_callbacks(callbacks)
        if not self.hosts.is_leader:
            self._callbacks = [c for c in self._callbacks if not getattr(c, "leader_only", False)]
        self._journal: Journal | None = None
        self._doing, self._open = doing, ExitStack()

    def __enter__(self) -> Self:
        for callback in (callback for callback in self._callbacks if hasattr(callback, "close")):
            self._open.callback(callback.close)
        self._open.enter_context(activity.shown_by(self._callbacks, self._doing))
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()

    def identify(self, checkpoint: CheckpointLike, identity: Identity) -> None:
        """Before any stage, make sure that all processes and the checkpoint are this fit's."""
        if self.hosts.count > 1:
            for name, value in identity.settings.items():
                self.hosts.require_agreement(name, value)
            for name in ("key", "init"):
                self.hosts.require_agreement(name, data_digest(identity.data[name])[:8])
        if self._stopping and identity.data["validation"] is None:
            raise ValueError("EarlyStopping needs held-out rows: pass them as validation=")
        if checkpoint is not None:
            opened = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
            settings = {
                **identity.settings,
                "early_stopping": self._stopping and repr(self._stopping),
            }
            self._journal = Journal(opened, identity._replace(settings=settings), self.hosts)

    @property
    def began_in_version_1(self) -> bool:
        """Whether this fit resumes a checkpoint of the first format version."""
        return self._journal is not None and self._journal.first_version == 1

    def decide(
        self, name: str, decide: Callable[[], tuple[Json, PyTree]], template: PyTree
    ) -> tuple[Json, PyTree]:
        """The first process's `decide()`, or what the checkpoint has of it.

        That is a JSON value, and arrays in the form of `template`, which version 1 did not keep.
        """
        journal = self._journal
        if journal and name in journal.decisions:
            arrays = journal.restore(name, template) if journal.has(name) else None
            return journal.decisions[name], arrays
        decision, arrays = decide()
        decision = self.hosts.gather(decision)[0]
        arrays = jax.tree.map(lambda array: self.hosts.concatenate(array[None])[0], arrays)
        if journal:
            journal.decisions[name] = decision
            journal.save(name, arrays, finished=True)
        return decision, arrays

    def train(self, stage: Stage, params: PyTree) -> Result:
        """What `minimize` does for the stage, from `params` or from where the checkpoint got to."""
        if self._journal and self._journal.has_finished(stage.name):
            done = self._journal.restore(stage.name, Result(params, 0, 0, 0, 0))
            params, loss = jax.device_put((done.params, done.loss))
            result = Result(params, loss, done.losses, int(done.steps), int(done.code))
        else:
            result = self._train(stage, params)
        self.results[stage.name] = replace(result, params=None, loss=float(result.loss))
        return result

    def _train(self, stage: Stage, params: PyTree) -> Result:
        journal = self._journal
        progress = self._begin(stage, params)
        placement = self._placement(stage)
        progress = progress._replace(state=placement.everywhere(progress.state))
        problem = placement.everywhere(stage.problem._replace(data=None))
        stage = stage._replace(problem=problem._replace(data=stage.problem.data))
        chunk = 1
        try:
            while int(progress.state.status) == Status.RUNNING:
                with deferred_interrupt() if journal else nullcontext():
                    progress, chunk = self._advance(stage, progress, chunk)
                    progress = self._check_validation(stage, progress)
                    progress = self._notify(stage, progress)
                    if journal and _save_is_due(journal, stage, progress):
                        journal.save(stage.name, progress, finished=False)
            result = self._conclude(stage, progress)
            if journal:
                journal.save(stage.name, result, finished=True)
        except KeyboardInterrupt:
            # A second Ctrl-C can land while the compiled loop owns the solver's memory.
            leaves = jax.tree.leaves(progress.state.memory)
            if journal and not any(leaf.is_deleted() for leaf in leaves):
                journal.save(stage.name, progress, finished=False)
            raise
        report = _report(stage, result.params, result.steps, result.loss, result.status)
        for callback in self._callbacks:
            callback(report)
        return result

    def _placement(self, stage: Stage) -> Placement:
        return self.placement if isinstance(stage.problem.data, Split) else Placement()

    def _begin(self, stage: Stage, params: PyTree) -> _Progress:
        state = _start(stage.problem._replace(data=None), stage.solver, params, stage.key)
        best = Best(state.params, math.inf, 0) if self._stopping and stage.stops_early else None
        fresh = _Progress(state, np.empty(0, state.loss.dtype), best)
        if not (self._journal and self._journal.has(stage.name)):
            return fresh
        saved = self._journal.restore(stage.name, fresh)
        return saved._replace(state=jax.device_put(saved.state, may_alias=False))

    def _advance(self, stage: Stage, progress: _Progress, chunk: int) -> tuple[_Progress, int]:
        """Take up to `chunk` steps; also return how many the next chunk can afford."""
        state, step = progress.state, len(progress.losses)
        periods = [
            _period(watcher, stage) for watcher in (*self._callbacks, self._stopping) if watcher
        ]
        periods += [_save_period(self._journal, stage)] if self._journal else []
        until = min(step + chunk, stage.max_steps, *(step + p - step % p for p in periods))
        until = min(self.hosts.gather(until))
        began = time.perf_counter()
        state, losses = _advance_programs[_is_brief(stage, state.params)](
            stage.problem,
            stage.solver,
            state._replace(memory=None),
            state.memory,
            until,
            stage.max_steps,
            loop.or_default(stage.tolerance, state),  # so that any tolerance shares the program
        )
        taken = np.asarray(losses)[: int(state.step) - step]
        affordable = len(taken) * _CHUNK_SECONDS / (time.perf_counter() - began + 1e-6)
        progress = progress._replace(state=state, losses=np.append(progress.losses, taken))
        return progress, max(1, min(int(affordable), _MAX_CHUNK))

    def _check_validation(self, stage: Stage, progress: _Progress) -> _Progress:
        state, rule = progress.state, self._stopping
        if progress.best is None or rule is None or stage.validate is None:
            return progress
        running = int(state.status) == Status.RUNNING
        if running and int(state.step) % _period(rule, stage):
            return progress
        params = self._placement(stage).here(state.params)
        loss = self.hosts.gather(float(stage.validate(stage.reported(params))["loss"]))[0]
        best = rule.update(progress.best, params, loss)
        progress = progress._replace(best=best)
        is_over = running and best.checks_since >= rule.patience
        return self._stopped(stage, progress) if is_over else progress

    def _notify(self, stage: Stage, progress: _Progress) -> _Progress:
        state, step = progress.state, len(progress.losses)
        due = [callback for callback in self._callbacks if step % _period(callback, stage) == 0]
        if int(state.status) != Status.RUNNING:
            return progress
        answers = []
        if due:
            params = self._placement(stage).here(state.params)
            report = _report(stage, params, step, state.loss, Status.RUNNING)
            answers = [callback(report) for callback in due]
        wants_stop = any(isinstance(answer, bool | np.bool) and answer for answer in answers)
        return self._stopped(stage, progress) if any(self.hosts.gather(wants_stop)) else progress

    def _stopped(self, stage: Stage, progress: _Progress) -> _Progress:
        status = self._placement(stage).everywhere(jax.device_put(np.int32(Status.STOPPED_EARLY)))
        return progress._replace(state=progress.state._replace(status=status))

    def _conclude(self, stage: Stage, progress: _Progress) -> Result:
        state, problem, best = progress.state, stage.problem, progress.best
        needs_pass = stage.needs_full_loss or int(state.status) == Status.NON_FINITE
        if isinstance(stage.solver, Minibatch) and needs_pass:
            state = _settle(stage.solver, problem, state)
        params, loss = state.params, state.loss
        if best is not None and math.isfinite(best.loss):
            params = self._placement(stage).everywhere(jax.device_put(best.params))
            loss = _evaluate(problem.loss, params, problem.data)
        params, loss = self._placement(stage).here((params, loss))
        return Result(params, loss, progress.losses, len(progress.losses), int(state.status))


def _advance(
    problem: Problem, solver: loop.Solver, state: State, memory: PyTree, *limits: PyTree
) -> tuple[State, Array]:
    return loop.advance(problem, solver, state._replace(memory=memory), *limits, room=_MAX_CHUNK)


# The memory is donated because an L-BFGS history is too large to copy at every call.
_advance_programs = device.programs(_advance, donate_argnames="memory")


def _is_brief(stage: Stage, params: PyTree) -> bool:
    n_params = sum(leaf.size for leaf in jax.tree.leaves(params))
    return n_params * rows.count(stage.problem.data) < _BRIEF_WORK


def _sort_callbacks(
    callbacks: Callbacks,
) -> tuple[list[Callable[[Report], object]], EarlyStopping | None]:
    functions, rules = [], []
    for callback in [callbacks] if callable(callbacks) else callbacks or ():
        if getattr(callback, "every", None) is not None:
            checks.count("a callback's every", callback.every)  # type: ignore[union-attr]
        if isinstance(callback, EarlyStopping):
            rules.append(callback)
        elif callable(callback):
            functions.append(callback)
        else:
            raise TypeError(f"a callback must be a function of one Report, not {callback!r}")
    if len(rules) > 1:
        raise ValueError("callbacks holds more than one EarlyStopping")
    return functions, rules[0] if rules else None


def _period(callback: object, stage: Stage) -> int:
    return getattr(callback, "every", None) or stage.solver.report_every


def _save_period(journal: Journal, stage: Stage) -> int:
    return journal.every or stage.solver.save_every


def _save_is_due(journal: Journal, stage: Stage, progress: _Progress) -> bool:
    running = int(progress.state.status) == Status.RUNNING
    return running and len(progress.losses) % _save_period(journal, stage) == 0


def _report(stage: Stage, params: PyTree, step: int, loss: Array, status: Status) -> Report:
    return Report(
        stage=stage.name,
        step=step,
        max_steps=stage.max_steps,
        loss=float(loss),
        params=stage.reported(params),
        status=status,
        data=stage.sample,
        image_shape=stage.image_shape,
        validate=stage.validate,
    )
