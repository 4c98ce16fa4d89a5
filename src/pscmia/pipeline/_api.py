"""The functions behind the commands. Bad input raises `InputError`."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby
from pathlib import Path
from typing import TypeAlias

from pscmia._errors import InputError, unknown_name
from pscmia.attacks import ATTACKS, ATTACKS_WITHOUT_MODELS
from pscmia.data import TARGET
from pscmia.pipeline._analyze import analyze_case
from pscmia.pipeline._cache import content_key
from pscmia.pipeline._capture import capture_emulated
from pscmia.pipeline._case import Case
from pscmia.pipeline._folder import RECORDS, RESULTS, RunFolder, open_folder
from pscmia.pipeline._layout import check_samples
from pscmia.pipeline._measure import capture_measured, chipwhisperer
from pscmia.pipeline._plan import Plan
from pscmia.pipeline._prepare import prepare_folder
from pscmia.pipeline._recording import Recording
from pscmia.pipeline._records import Records, listed_records, own_records
from pscmia.pipeline._result import AuditResult
from pscmia.pipeline._settings import Settings, resolve_settings
from pscmia.readers import open_traces
from pscmia.sources import TraceSource
from pscmia.traces import Traces

_Path: TypeAlias = str | os.PathLike[str]

_SCOPES = ("emulated", "chipwhisperer")
_TRIGGERS = ("last-layers", "whole")
_SHADOWS = "shadows"


def audit(config: Settings | _Path | None = None, /, **settings: object) -> AuditResult:
    """Prepare, capture on the emulated bench, and analyse.

    `config` is a TOML file or a `Settings`. Keywords are the fields of `Settings`, and override it:
    `audit(data="sensor.npz", train_size=500, out="run")`.
    """
    plan = Plan.of(resolve_settings(config, settings))
    with open_folder(plan.settings.out, create=True, cluster=plan.settings.cluster) as folder:
        prepare_folder(folder, plan)
        resolved = plan.settings
        del plan  # It holds the whole data set.
        capture_emulated(folder)
        return _analyze_own(folder, resolved)


def prepare(config: Settings | _Path | None = None, /, **settings: object) -> Path:
    """Split, train and build the firmware, with the arguments of `audit`. Return the run folder."""
    plan = Plan.of(resolve_settings(config, settings))
    with open_folder(plan.settings.out, create=True, cluster=plan.settings.cluster) as folder:
        prepare_folder(folder, plan)
        return folder.path


def capture(
    run: _Path,
    *,
    scope: str | TraceSource = "emulated",
    only: str | Sequence[str] = (),
    trigger: str = "last-layers",
    serial_number: str | None = None,
    cluster: str | None = None,
) -> Path:
    """Record the traces that a prepared run folder lacks. Return the folder.

    `scope` is `emulated`, `chipwhisperer` or a `TraceSource`. `only` names models, or `shadows`.
    For a ChipWhisperer, `trigger` is `last-layers` or `whole`, and `serial_number` picks a scope.
    """
    if not isinstance(scope, TraceSource) and scope not in _SCOPES:
        raise InputError(unknown_name("scope", str(scope), _SCOPES))
    if trigger not in _TRIGGERS:
        raise InputError(unknown_name("trigger", trigger, _TRIGGERS))
    with open_folder(Path(run), cluster=cluster) as folder:
        models = _models(folder.prepared.models, [only] if isinstance(only, str) else only)
        if isinstance(scope, TraceSource):
            capture_measured(folder, lambda _: nullcontext(scope), models)
        elif scope == "chipwhisperer":
            connect = chipwhisperer(folder, whole=trigger == "whole", serial_number=serial_number)
            capture_measured(folder, connect, models)
        else:
            capture_emulated(folder, models)
        return folder.path


def analyze(
    run: _Path | None = None,
    *,
    traces: _Path | None = None,
    records: _Path | None = None,
    select: str | None = None,
    group: str | None = None,
    out: _Path | None = None,
    cluster: str | None = None,
    attack: str | Sequence[str] | None = None,
    classifier: str | None = None,
    seed: int | None = None,
    thumbnails: bool | None = None,
    name_records: bool | None = None,
    max_auc: float | None = None,
) -> AuditResult:
    """Run the attacks, and write the report. The last six keywords override `run`'s settings.

    `traces` is a file or a folder from elsewhere, with a trace for each row of `records`, and
    `select` its array or channel. Without `run` there are no models, and the report goes to `out`;
    `group` may then name the column of `records` that has the patients or speakers.
    """
    overrides: dict[str, object]
    overrides = {"attack": attack, "classifier": classifier, "seed": seed, "thumbnails": thumbnails}
    overrides |= {"name_records": name_records, "max_auc": max_auc}
    if run is None:
        if traces is None or records is None:
            raise InputError("give a run folder, or both --traces and --records")
        settings = resolve_settings(
            Settings(attack=ATTACKS_WITHOUT_MODELS), overrides | {"out": out}
        )
        return _analyze_without_models(Path(traces), Path(records), select, group, settings)
    if out is not None:
        raise InputError("the report of a run folder goes into that folder; leave out --out")
    if group is not None:
        raise InputError("a run folder has the groups of its data; give --group to `prepare`")
    if traces is None and (records is not None or select is not None):
        raise InputError("--records and --select describe --traces; give that too")
    with open_folder(Path(run), cluster=cluster) as folder:
        settings = resolve_settings(folder.manifest.settings, overrides)
        if traces is None:
            return _analyze_own(folder, settings)
        path = folder.path / RECORDS if records is None else Path(records)
        listed = listed_records(path, folder)
        with _traces_of(listed, Path(traces), path, select) as opened:
            as_prepared = records is None and folder.is_own(RECORDS)
            return _analyze_file(folder, settings, listed, opened, Path(traces), as_prepared)


def _models(known: Collection[str], only: Sequence[str]) -> list[str]:
    for name in only:
        if name not in (*known, _SHADOWS):
            raise InputError(unknown_name("model", name, (_SHADOWS, *known)))
    return [m for m in known if not only or m in only or (m != TARGET and _SHADOWS in only)]


def _analyze_own(folder: RunFolder, settings: Settings) -> AuditResult:
    _ = folder.prepared
    folder.check_replaceable(RESULTS)
    records = own_records(folder.path / RECORDS, folder)
    recording = Recording.of_run(folder, settings, records.rows.model)
    case = Case(records, recording, settings.seed, folder.is_own(RECORDS))
    return analyze_case(folder, settings, case)


def _analyze_without_models(
    traces: Path, records: Path, select: str | None, group: str | None, settings: Settings
) -> AuditResult:
    for name in settings.attack:
        if ATTACKS[name].needs_models:
            raise InputError(
                f"the attack {name} needs the models; give a run folder, or use one of: "
                f"{', '.join(ATTACKS_WITHOUT_MODELS)}"
            )
    listed = listed_records(records, None, group)
    with (
        _traces_of(listed, traces, records, select) as opened,
        open_folder(settings.out, create=True) as folder,
    ):
        if folder.manifest.prepared:
            raise InputError(
                f"{folder.path} holds a prepared run; give it as RUN, or choose another --out"
            )
        return _analyze_file(folder, settings, listed, opened, traces, as_prepared=False)


@contextmanager
def _traces_of(listed: Records, path: Path, records: Path, select: str | None) -> Iterator[Traces]:
    with open_traces(path, select, skip=[records]) as file:
        if file.traces != (rows := len(listed.membership)):
            turned = "; it seems to have a column a trace" if file.samples == rows else ""
            raise InputError(
                f"{path} has {file.traces} traces, and {records} has {rows} rows{turned}; "
                "give one row for each trace"
            )
        # Sums and random draws go block by block, so a run's own blocks give its own scores.
        parts = [len(list(own)) for _, own in groupby(listed.rows.model)]
        is_like_a_run = listed.rows.inputs.size and len(parts) == len(set(listed.rows.model))
        check_samples(
            path, traces := Traces.from_file(file, parts if is_like_a_run else ()), listed
        )
        yield traces


def _analyze_file(
    folder: RunFolder,
    settings: Settings,
    listed: Records,
    traces: Traces,
    path: Path,
    as_prepared: bool,
) -> AuditResult:
    folder.check_replaceable(RESULTS)
    run = folder if folder.manifest.prepared else None
    recording = Recording.of_file(folder.cache, traces, listed.rows.model, run)
    if run is None:
        folder.keep_cache_for(content_key(recording.key, listed.rows.record))
    # From here on, a measurement depends on this folder.
    folder.manifest.has_imported_traces = True
    folder.save_manifest()
    case = Case(listed, recording, settings.seed, as_prepared, path.absolute().name)
    return analyze_case(folder, settings, case)
