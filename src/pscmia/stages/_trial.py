"""Audit a run's model once more, with one defence."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, final

import numpy as np

from pscmia._cache import Cache
from pscmia._errors import InputError
from pscmia._progress import announce
from pscmia._seeds import derive_seed
from pscmia.attacks import DEFAULT_ATTACKS
from pscmia.chips import BOARDS
from pscmia.data import TARGET, Features
from pscmia.firmware import build_firmware, exported_files
from pscmia.firmware.external import ModelFile, RuntimeKind
from pscmia.models.importers import read_model, rewritten
from pscmia.run import (
    HARDENED_CAPTURES,
    Executor,
    Rows,
    RunFolder,
    Settings,
    open_folder,
    resolve_settings,
)
from pscmia.shadows import Plan, TrainingJob
from pscmia.stages._api import analyze_own
from pscmia.stages._capture import capture_emulated, drop_emulated_traces
from pscmia.stages._defences import DEFENCES, with_change
from pscmia.stages._prepare import prepare_folder
from pscmia.stages._result import AuditResult

# The user's own shadows were trained without the defence, and on the splits of one seed.
_NOT_KEPT = ("max_auc", "shadow_models", "shadow_firmware", "out", "cluster")
_OF_FIRMWARE = ("firmware", "entry", "input", "output", "skip")
_LARGEST_BOARD = "cortex-m4"


class Candidate(NamedTuple):
    """The `settings` that audit a defence, and the user's `model` if that was retrained."""

    settings: Settings
    model: dict[str, bytes]


@final
@dataclass(frozen=True)
class Trials:
    """Audits variants of `plan`, each in a run folder of its own within `out`."""

    plan: Plan
    out: RunFolder
    executor: Executor

    @classmethod
    def of(
        cls, run: RunFolder, max_auc: float, features: Features | None, out: RunFolder, on: Executor
    ) -> Self:
        """Read the data and the model of `run` again, and take over the models that it trained."""
        stored, match = run.manifest.settings, run.prepared.shadows
        values = {
            name: getattr(stored, name)
            for name, field in Settings.model_fields.items()
            if name not in _NOT_KEPT and getattr(stored, name) != field.default
        }
        values |= {"training": (match.recipe if match else stored.training).model_dump()}
        values |= {} if stored.train else {"data": stored.data}
        settings = resolve_settings(None, values | {"max_auc": max_auc, "features": features})
        try:
            plan = Plan.of(settings)
            digests = plan.digests()
            if changed := [n for n, e in run.manifest.digests.items() if digests.get(n) != e]:
                raise InputError(f"the file of the setting {changed[0]} has changed")
            rows, x = Rows.of(run), plan.data.x
            if rows.record.max() >= len(x) or not np.array_equal(x[rows.record], rows.inputs):
                raise InputError("they give other records; was there a `features` hook?")
        except InputError as error:
            raise InputError(
                f"defend reads the files of {run.path} again, from the folder in which that audit "
                f"was started, and {error}"
            ) from error
        out.keep_cache_for(plan.data_key())
        (out.path / "cache").mkdir(exist_ok=True)
        for file in run.cache.files():
            if file.name.startswith(("model-", "logits-")):
                shutil.copy(file, out.path / "cache")
        return cls(replace(plan, settings=settings), out, on)

    def candidate(self, name: str) -> Candidate:
        """Return one of the `DEFENCES`. A model that came trained is retrained here."""
        plan, change = self.plan, DEFENCES[name]
        if "harden" in change:
            base = self._on_our_kernels("original", self._model.content) if plan.opened else None
            return Candidate(
                with_change(_replaced(base or plan.settings, repeats=None), change), {}
            )
        if not plan.given:
            return Candidate(with_change(plan.settings, change), {})
        data, rows = plan.data, plan.partitions[-1].training
        records = data.x[rows], data.labels[rows], data.units[rows]
        recipe = with_change(plan.settings, change).training
        seed = derive_seed(plan.settings.seed, "retrained")
        job = TrainingJob(self.out.cache, plan.graph, *records, recipe, seed)
        (graph,) = (each.graph for each in self.executor.map(TrainingJob.run, [job]))
        content = rewritten(*self._model, graph, name=self.model_name)
        base = self._on_our_kernels(name, content)
        if plan.opened and (app := plan.opened.application.with_model(self._model, graph, name)):
            elf = self._stored(f"{name}.elf", app.elf)
            base = _replaced(plan.settings, firmware=elf, model=plan.settings.model and base.model)
        # The weights of an export are compiled in, so it has to be exported again.
        is_export = plan.opened and plan.opened.application.harness.runtime is RuntimeKind.EXPORT
        return Candidate(with_change(base, change), {} if is_export else {self.model_name: content})

    @property
    def model_name(self) -> str:
        """The name under which a retrained model is written."""
        return (self.plan.settings.model or Path("model")).stem + self._model.suffix

    def audit(self, name: str, settings: Settings) -> AuditResult:
        """Return the audit of `settings`. Its folder keeps the report, and not the traces."""
        # The attacker has all that the run gave them, and at least the defaults.
        attack = (*settings.attack, *DEFAULT_ATTACKS, *["adaptive"] * bool(settings.harden))
        captures = max(settings.budget, HARDENED_CAPTURES * bool(settings.harden))
        plan = Plan.of(_replaced(settings, attack=attack, captures=captures))
        announce(f"Auditing {name}")
        cache = Cache(self.out.path / "cache")
        with open_folder(self.out.path / "runs" / name, create=True, cache=cache) as folder:
            prepare_folder(folder, plan, self.executor)
            try:
                capture_emulated(folder, self.executor)
                return analyze_own(folder, plan.settings, self.executor)
            finally:
                drop_emulated_traces(folder)

    def files(self, candidate: Candidate, result: AuditResult) -> Mapping[str, bytes]:
        """Return what the user takes into their product: the retrained model, or else an export."""
        graph = RunFolder(result.path).graph(TARGET)
        return candidate.model or exported_files(graph, candidate.settings.hardening)

    @cached_property
    def _model(self) -> ModelFile:
        if self.plan.opened:
            return self.plan.opened.model
        assert self.plan.settings.model
        return ModelFile(
            read_model(self.plan.settings.model), self.plan.settings.model.suffix.lower()
        )

    def _on_our_kernels(self, name: str, content: bytes) -> Settings:
        """Return the settings for this model in firmware that pscmia builds."""
        changes: dict[str, Any] = dict.fromkeys(_OF_FIRMWARE)
        changes |= {"board": self._stand_in_board()} if self.plan.opened else {}
        model = self._stored(name + self._model.suffix, content)
        return _replaced(self.plan.settings, **changes, model=model)

    def _stand_in_board(self) -> str:
        """Return the board for a user's firmware. An XMEGA stays one if our kernels fit it."""
        if self.plan.settings.board == "xmega":
            with suppress(InputError):
                build_firmware(self.plan.graph, BOARDS["xmega"])
                return "xmega"
        return _LARGEST_BOARD

    def _stored(self, name: str, content: bytes) -> Path:
        self.out.write({f"models/{name}": content})
        return (self.out.path / "models" / name).absolute()


def _replaced(settings: Settings, **changes: object) -> Settings:
    """Return `settings` with `changes`, of which `None` stands for the default."""
    values = {name: getattr(settings, name) for name in settings.model_fields_set}
    return resolve_settings(None, values | changes)
