"""The third stage: run the attacks, judge them, and write the results."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks import ATTACKS, Evidence
from pscmia.boards import BOARDS
from pscmia.emulator import SAMPLES_A_CYCLE
from pscmia.evaluation import (
    Finding,
    Metrics,
    PositiveControl,
    Verdict,
    epsilon_bound,
    gate,
    highest_auc,
    judge,
)
from pscmia.pipeline._advice import model_weaknesses, next_step
from pscmia.pipeline._all_clear import all_clear_controls
from pscmia.pipeline._cache import code_key, content_key
from pscmia.pipeline._case import Case
from pscmia.pipeline._folder import REPORT_HTML, REPORT_JSON, RESULTS, SCORES, RunFolder
from pscmia.pipeline._observations import Observations
from pscmia.pipeline._pairing import records_control
from pscmia.pipeline._records import prepared_membership
from pscmia.pipeline._references import References
from pscmia.pipeline._result import AuditResult
from pscmia.pipeline._settings import Settings
from pscmia.pipeline._table import UNKNOWN
from pscmia.pipeline._trace_checks import device_control, trace_weaknesses
from pscmia.pipeline._trial import Trial
from pscmia.readers import Problem
from pscmia.report import (
    Curves,
    Exposure,
    LayerSpan,
    LocalizationFigures,
    Report,
    Share,
    TraceFigures,
    csv_bytes,
    render_html,
)

# The settings that mean something where pscmia trained nothing.
_WITHOUT_MODELS = {"seed", "attack", "classifier", "max_auc", "name_records"}
_MOST_EXPOSED = 20
_KERNELS = (
    "The firmware runs the model on pscmia's own kernels. Another run-time, such as TFLite Micro "
    "or CMSIS-NN, may leak differently."
)


def analyze_case(folder: RunFolder, settings: Settings, case: Case) -> AuditResult:
    """Run the attacks of `settings`, and write the results into the folder."""
    release, prepared = (version("pscmia"), code_key(".")), folder.manifest.prepared
    key = content_key(release, prepared, settings.model_dump_json(), case.key)
    found = folder.cache.fetch("results", key, lambda: _results(folder, settings, case))
    files = {name: found[name].tobytes() for name in RESULTS}
    # No crash may leave one analysis's report beside another's scores.
    folder.remove(RESULTS)
    folder.write(files)
    return AuditResult(
        **dict(Report.model_validate_json(files[REPORT_JSON])),
        path=folder.path,
        records=found["records"],
        scores={name: found[name] for name in settings.attack},
        html=files[REPORT_HTML].decode(),
    )


def _results(folder: RunFolder, settings: Settings, case: Case) -> dict[str, Array]:
    """Return the bytes of each of the `RESULTS`, the scored `records`, and each attack's scores."""
    (rows, classes, membership, *_), recording = case.records, case.recording
    prepared, scored = folder.manifest.prepared, case.scored
    trial = Trial(folder, settings, case, References(folder, settings))
    observed, member = trial.observed, trial.sample.member
    scores = {name: trial.scores(name) for name in settings.attack}
    values = {name: trial.by_record(each) for name, each in scores.items()}
    metrics = {name: trial.measure(each) for name, each in scores.items() if len(member)}
    power = {name: each for name, each in metrics.items() if ATTACKS[name].sees is Evidence.POWER}
    match, groups = prepared and prepared.shadows, trial.sample.groups
    weaknesses, is_our_split = list(trace_weaknesses(case, observed.excess)), False
    if prepared:
        split = prepared_membership(folder, rows)
        weaknesses += model_weaknesses(folder, settings, case, split)
        is_our_split = not settings.model and np.array_equal(split[trial.evaluated], member)
    finding, positive_controls = _verdict(trial, power, weaknesses, settings.max_auc)
    leaks = finding.verdict is Verdict.LEAKS
    exposed = _exposed(trial, values[finding.attack]) if leaks and finding.attack else {}
    # A name, or a number that does more than count the rows, may be a person's.
    may_name = bool(prepared) or settings.name_records or _count_the_rows(rows.record)
    start = int(np.median(recording.starts[case.sides.profiling]))
    report = Report(
        version=version("pscmia"),
        verdict=finding.verdict,
        reason=finding.reason,
        deciding_attack=finding.attack,
        next_step=next_step(finding.verdict, settings, recording.source == "emulated"),
        gate=gate(settings.max_auc, power, finding) if settings.max_auc else None,
        notes=(
            *([_KERNELS] if prepared and (match or settings.layers) else []),
            *case.notes(),
            *(text for text in finding.weaknesses if text not in finding.reason),
            *_balance_notes(
                rows.label[trial.distinct], trial.sample.labels, classes, bool(prepared)
            ),
            *dict.fromkeys(each.remark for each in scores.values() if each.remark),
        ),
        traces=TraceFigures(
            source=recording.source,
            chip=BOARDS[settings.board].chip.name if prepared else None,
            file=case.file,
            profiling=0 if case.folds else int(case.sides.profiling.sum()),
            target=int(scored.sum()),
            left_out=Problem.count(recording.problems),
            samples=recording.samples,
            window=observed.span.stop - observed.span.start,
            repeats=recording.repeats,
        ),
        cross_validated=bool(case.folds),
        target=prepared.target if prepared else None,
        localization=_localization(observed, start, prepared.layer_cycles if prepared else {}),
        shadows=match,
        evaluated=len(member),
        groups=None if groups is None else len(np.unique(groups)),
        attacks=metrics,
        controls=trial.controls,
        positive_controls=positive_controls,
        share_of_ceiling=_share_of_ceiling(trial, values) if finding.attack else None,
        # Guesses that a cross-validation made from the true membership prove nothing of the model,
        # and the bound needs records that were made members by chance, each by itself.
        epsilon=epsilon_bound({name: values[name] for name in power}, member)
        if finding.attack and is_our_split and not case.folds and groups is None
        else None,
        exposed=tuple(
            Exposure(
                row=row,
                record=rows.record[row].item() if may_name else None,
                label=classes[rows.label[row]],
                **figures,
            )
            for row, figures in exposed.items()
        ),
        settings=settings.for_report(match.recipe if match else settings.training)
        if prepared
        else settings.model_dump(mode="json", include=_WITHOUT_MODELS),
    )
    pictures = [rows.inputs[row] for row in exposed if settings.thumbnails and prepared]
    page = render_html(report, Curves(values, member, observed.localisation, start, pictures))
    columns = {
        "record": rows.record[scored].tolist(),
        "label": [classes[label] for label in rows.label[scored]],
        "member": [None if value == UNKNOWN else value for value in membership[scored].tolist()],
    } | {name: each.values.tolist() for name, each in scores.items()}
    files = {
        SCORES: csv_bytes(list(columns), zip(*columns.values(), strict=True)),
        REPORT_JSON: report.model_dump_json(indent=2).encode(),
        REPORT_HTML: page.encode(),
    }
    return {name: np.frombuffer(content, np.uint8) for name, content in files.items()} | {
        "records": rows.record[scored],
        **{name: each.values for name, each in scores.items()},
    }


def _verdict(
    trial: Trial, power: Mapping[str, Metrics], weaknesses: list[str], max_auc: float | None
) -> tuple[Finding, dict[str, PositiveControl]]:
    """Return the finding, and the positive controls that it called for."""
    controls, doubt = {"device": device_control(trial.case)}, trial.case.order_doubt()

    # Measured traces that belong to other records also understate a leak that is found.
    if (
        controls["device"].passed
        and trial.case.has_models
        and trial.case.recording.source != "emulated"
    ):
        controls["records"] = records_control(trial.case)

    def finding() -> Finding:
        failures = [each.detail for each in controls.values() if not each.passed]
        known = [*failures, *weaknesses]
        return judge(power, trial.controls, trial.sample, doubt=doubt, weaknesses=known)

    first = finding()
    if first.verdict is Verdict.NOT_DETECTED:
        controls |= all_clear_controls(trial, power, highest_auc(power)[1], controls)
    elif max_auc and gate(max_auc, power, first).passed:
        controls |= all_clear_controls(trial, power, max_auc, controls)
    return finding(), controls


def _count_the_rows(records: Array) -> bool:
    return records.dtype.kind == "i" and bool(records.max() <= len(records))


def _exposed(trial: Trial, scores: Array) -> dict[int, dict[str, Any]]:
    """Return the rows of the members that score highest, and how many non-members do as well."""
    member = trial.sample.member
    surest = np.flatnonzero(member)[np.argsort(-scores[member], kind="stable")[:_MOST_EXPOSED]]
    return {
        int(trial.evaluated[at]): {
            "score": float(scores[at]),
            "false_alarms": int((scores[~member] >= scores[at]).sum()),
        }
        for at in surest
    }


def _share_of_ceiling(trial: Trial, scores: Mapping[str, Array]) -> Share | None:
    if "calibrated" not in scores or "calibrated_logits" not in scores:
        return None
    share = trial.sample.share_of_tpr(scores["calibrated"], scores["calibrated_logits"])
    return None if share is None else Share(value=share[0], ci=share[1])


def _balance_notes(
    labels: Array, evaluated: Array, classes: tuple[str, ...], has_data: bool
) -> Iterator[str]:
    if 0 < len(evaluated) < len(labels):
        yield (
            f"{len(labels) - len(evaluated):,} of the target's {len(labels):,} records are left "
            "out of the figures, so that each class has as many members as non-members."
        )
    known = np.arange(len(classes)) if has_data else labels
    if len(evaluated) and (lacking := [classes[c] for c in np.setdiff1d(known, evaluated)]):
        yield f"Classes left out for lack of members or non-members: {', '.join(lacking)}."


def _localization(
    observed: Observations, start: int, layer_cycles: Mapping[str, int]
) -> LocalizationFigures:
    """`start` is where the aligned part of a typical trace begins."""
    recording, divergence = observed.recording, observed.localisation.divergence
    peak = int(np.clip(start + divergence.argmax(), 0, recording.samples - 1))
    layers, stop = [], start + recording.length
    for name, cycles in reversed(list(layer_cycles.items())):
        layers.append(LayerSpan(name=name, start=stop - SAMPLES_A_CYCLE * cycles, stop=stop))
        stop = layers[-1].start
    if not recording.ends_with_inference:
        layers = []
    return LocalizationFigures(
        peak_sample=peak,
        peak_divergence=divergence.max(),
        peak_layer=next((each.name for each in layers if each.start <= peak), None),
        window_start=start + observed.span.start,
        layers=tuple(reversed(layers)),
    )
