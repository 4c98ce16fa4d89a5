"""The functions behind the commands. Bad input raises `InputError`."""

import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from pscmia._cache import content_key
from pscmia._errors import InputError, unknown_name
from pscmia._progress import announce, quietly
from pscmia.acquisition import TraceSource
from pscmia.attacks import ATTACKS, DEFAULT_ATTACKS, AnyAttack, runs_without_models
from pscmia.data import TARGET
from pscmia.experiment import Experiment, TraceSet
from pscmia.report import read_report
from pscmia.run import (
    OWN,
    RECORDS,
    REPORT_JSON,
    RESULTS,
    Executor,
    LocalExecutor,
    Records,
    RunFolder,
    Settings,
    folder_and_executor,
    folder_records,
    listed_records,
    open_folder,
    resolve_settings,
)
from pscmia.shadows import Plan, References, attacker_rows
from pscmia.stages._analyze import analyze_experiment
from pscmia.stages._capture import capture_emulated
from pscmia.stages._measure import capture_measured, chipwhisperer
from pscmia.stages._prepare import prepare_folder
from pscmia.stages._result import AuditResult
from pscmia.stages._trace_argument import TraceArgument
from pscmia.traces import Traces, TraceStore

type _Path = str | os.PathLike[str]

_SCOPES = ("emulated", "chipwhisperer")
_TRIGGERS = ("last-layers", "whole")
_SHADOWS = "shadows"
_WITHOUT_MODELS = tuple(name for name in DEFAULT_ATTACKS if runs_without_models(ATTACKS[name]))


def audit(
    config: Settings | _Path | None = None, /, *, quiet: bool = False, **settings: object
) -> AuditResult:
    """Prepare, capture on the emulated bench, and analyse.

    `config` is a TOML file or a `Settings`. Keywords are the fields of `Settings`, and override it:
    `audit(data="sensor.npz", train_size=500, out="run")`. With `quiet`, nothing is printed.
    """
    with quietly(quiet):
        plan = Plan.of(resolve_settings(config, settings))
        resolved = plan.settings
        with folder_and_executor(resolved.out, resolved.cluster, create=True) as (folder, executor):
            prepare_folder(folder, plan, executor)
            _keep_imported_report(folder)
            del plan  # It holds the whole data set.
            capture_emulated(folder, executor)
            return analyze_own(folder, resolved, executor)


def prepare(
    config: Settings | _Path | None = None, /, *, quiet: bool = False, **settings: object
) -> Path:
    """Split, train and build the firmware, with the arguments of `audit`. Return the run folder."""
    with quietly(quiet):
        plan = Plan.of(resolve_settings(config, settings))
        out, cluster = plan.settings.out, plan.settings.cluster
        with folder_and_executor(out, cluster, create=True) as (folder, executor):
            prepare_folder(folder, plan, executor)
            if folder.manifest.awaited:
                announce(f"{folder.manifest.awaited}.")
            return folder.path


def capture(
    run: _Path,
    *,
    scope: str | TraceSource = "emulated",
    only: str | Sequence[str] = (),
    trigger: str = "last-layers",
    serial_number: str | None = None,
    cluster: str | None = None,
    quiet: bool = False,
) -> Path:
    """Record the traces that a prepared run folder lacks. Return the folder.

    `scope` is `emulated`, `chipwhisperer` or a `TraceSource`. `only` names models, or `shadows`.
    For a ChipWhisperer, `trigger` is `last-layers` or `whole`, and `serial_number` picks a scope.
    """
    if not isinstance(scope, TraceSource) and scope not in _SCOPES:
        raise InputError(unknown_name("scope", str(scope), _SCOPES))
    if trigger not in _TRIGGERS:
        raise InputError(unknown_name("trigger", trigger, _TRIGGERS))
    with quietly(quiet), folder_and_executor(Path(run), cluster) as (folder, executor):
        models = _models(folder.prepared.with_firmware, [only] if isinstance(only, str) else only)
        if isinstance(scope, TraceSource):
            capture_measured(folder, lambda _: nullcontext(scope), models)
        elif scope == "chipwhisperer":
            connect = chipwhisperer(folder, whole=trigger == "whole", serial_number=serial_number)
            capture_measured(folder, connect, models)
        else:
            capture_emulated(folder, executor, models)
        return folder.path


def analyze(
    run: _Path | None = None,
    *,
    traces: _Path | None = None,
    records: _Path | None = None,
    select: str | None = None,
    transpose: bool = False,
    group: str | None = None,
    out: _Path | None = None,
    cluster: str | None = None,
    quiet: bool = False,
    attack: str | AnyAttack | Sequence[str | AnyAttack] | None = None,
    classifier: str | None = None,
    seed: int | None = None,
    thumbnails: bool | None = None,
    name_records: bool | None = None,
    max_auc: float | None = None,
    captures: int | None = None,
) -> AuditResult:
    """Run the attacks, and write the report. The last seven keywords override `run`'s settings.

    `traces` is a file or a folder from elsewhere, with a trace for each row of `records`, and
    `select` its array or channel. With `transpose`, each of its columns is a trace.
    Without `run` there are no models, and the report goes to `out`; `group` may then name the
    column of `records` that has the patients or speakers.
    `attack` takes names, and instances of `pscmia.Attack`.
    """
    overrides: dict[str, object]
    overrides = {"attack": attack, "classifier": classifier, "seed": seed, "thumbnails": thumbnails}
    overrides |= {"name_records": name_records, "max_auc": max_auc, "captures": captures}
    if captures is not None and traces is not None:
        raise InputError("--captures is for the emulated bench; list a lab's captures as rows")
    if run is None:
        if traces is None or records is None:
            raise InputError("give a run folder, or both --traces and --records")
        settings = resolve_settings(Settings(attack=_WITHOUT_MODELS), overrides | {"out": out})
        with quietly(quiet):
            file = TraceArgument(Path(traces), select, transpose)
            return _analyze_without_models(file, Path(records), group, settings)
    if out is not None:
        raise InputError("the report of a run folder goes into that folder; leave out --out")
    if group is not None:
        raise InputError("a run folder has the groups of its data; give --group to `prepare`")
    given = TraceArgument.of(traces, records, select, transpose)
    with quietly(quiet), folder_and_executor(Path(run), cluster) as (folder, executor):
        settings = resolve_settings(folder.manifest.settings, overrides)
        if given is None:
            return analyze_own(folder, settings, executor)
        path = folder.path / RECORDS if records is None else Path(records)
        listed = listed_records(path, folder)
        with given.opened(listed, path) as opened:
            as_prepared = records is None and folder.is_own(RECORDS)
            return _analyze_file(
                folder, settings, executor, listed, opened, given.path, as_prepared
            )


def _keep_imported_report(folder: RunFolder) -> None:
    may_hold_one = folder.manifest.has_imported_traces and folder.is_own(REPORT_JSON)
    if may_hold_one and (file := read_report(folder.read(REPORT_JSON)).traces.file):
        raise InputError(
            f"{folder.path} holds the report of the measured traces {file}, which an emulated "
            "audit will not replace; use another --out, or `pscmia analyze --traces` again"
        )


def _models(known: Collection[str], only: Sequence[str]) -> list[str]:
    for name in only:
        if name not in (*known, _SHADOWS):
            raise InputError(unknown_name("model", name, (_SHADOWS, *known)))
    return [m for m in known if not only or m in only or (m != TARGET and _SHADOWS in only)]


def analyze_own(folder: RunFolder, settings: Settings, executor: Executor) -> AuditResult:
    """Analyse the traces that the folder itself holds."""
    _ = folder.prepared
    folder.check_replaceable(RESULTS)
    records, capture = folder_records(folder.path / RECORDS, folder), folder.manifest.capture
    if capture and OWN in capture.stores:
        # Only `on_device` needs these traces, so an unfinished store stops no other attack.
        own, path = attacker_rows(folder), folder.store_path(OWN, capture.stores[OWN])
        if TraceStore.samples_at(path, len(own.record)) and not TraceStore(path).lacking():
            records = records.with_own(own)
    traces = TraceSet.of_run(folder, settings, records)
    references, as_prepared = References(folder, settings, executor), folder.is_own(RECORDS)
    experiment = Experiment(folder, records, traces, references, settings.seed, as_prepared)
    experiment = replace(experiment, captures=settings.budget, executor=executor)
    return analyze_experiment(experiment, settings)


def _analyze_without_models(
    traces: TraceArgument, records: Path, group: str | None, settings: Settings
) -> AuditResult:
    for name, attack in settings.attacks.items():
        if not runs_without_models(attack):
            raise InputError(
                f"the attack {name} needs the models; give a run folder, or use one of: "
                f"{', '.join(_WITHOUT_MODELS)}"
            )
    listed = listed_records(records, None, group)
    with (
        traces.opened(listed, records) as opened,
        open_folder(settings.out, create=True) as folder,
    ):
        if folder.manifest.prepared:
            raise InputError(
                f"{folder.path} holds a prepared run; give it as RUN, or choose another --out"
            )
        return _analyze_file(
            folder, settings, LocalExecutor(), listed, opened, traces.path, as_prepared=False
        )


def _analyze_file(
    folder: RunFolder,
    settings: Settings,
    executor: Executor,
    listed: Records,
    traces: Traces,
    path: Path,
    as_prepared: bool,
) -> AuditResult:
    folder.check_replaceable(RESULTS)
    run = folder if folder.manifest.prepared else None
    trace_set = TraceSet.of_file(folder.cache, traces, listed.rows.model, run)
    if run is None:
        folder.keep_cache_for(content_key(trace_set.key, listed.rows.record))
    # From here on, a measurement depends on this folder.
    folder.manifest.has_imported_traces = True
    folder.save_manifest()
    references, name = References(folder, settings, executor), path.absolute().name
    experiment = Experiment(folder, listed, trace_set, references, settings.seed, as_prepared, name)
    return analyze_experiment(replace(experiment, executor=executor), settings)
