"""The third stage: run the attacks, judge them, and write the results."""

from collections.abc import Mapping
from importlib.metadata import version

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks import ATTACKS, Evidence
from pscmia.boards import BOARDS
from pscmia.data import Source
from pscmia.emulator import SAMPLES_A_CYCLE
from pscmia.evaluation import balanced_rows, judge, measure
from pscmia.pipeline._case import Case
from pscmia.pipeline._folder import REPORT_HTML, REPORT_JSON, RESULTS, SCORES, RunFolder
from pscmia.pipeline._observations import Observations, Scores
from pscmia.pipeline._result import AuditResult
from pscmia.pipeline._settings import Settings
from pscmia.pipeline._table import UNKNOWN
from pscmia.readers import Problem
from pscmia.report import (
    Curves,
    LayerSpan,
    LocalizationFigures,
    Report,
    TraceFigures,
    csv_bytes,
    render_html,
)

# The settings that mean something where pscmia trained nothing.
_WITHOUT_MODELS = {"seed", "attack", "classifier"}


def analyze_case(folder: RunFolder, settings: Settings, case: Case) -> AuditResult:
    """Run the attacks of `settings`, and write the results into the folder."""
    (rows, classes, membership, _), recording = case.records, case.recording
    prepared, scored = folder.manifest.prepared, case.scored
    observed = Observations(folder, settings, rows, recording, case.sides)
    localisation = observed.localisation
    rounds = [Observations(folder, settings, rows, recording, each) for each in case.folds]
    scores = {name: _scores(name, rounds or [observed], scored) for name in settings.attack}

    # A record that was captured several times counts once.
    _, first, record_of = np.unique(rows.record[scored], return_index=True, return_inverse=True)
    order = np.argsort(first)
    labels, known = rows.label[scored][first[order]], membership[scored][first[order]]
    evaluated = balanced_rows(labels, known, seed=settings.seed)
    member = known[evaluated] == 1
    values = {
        name: (np.bincount(record_of, each.values) / np.bincount(record_of))[order][evaluated]
        for name, each in scores.items()
    }
    metrics = {
        name: measure(
            values[name],
            each.threshold,
            member,
            labels[evaluated],
            classes,
            settings.seed,
            cross_validated=bool(rounds),
        )
        for name, each in scores.items()
        if len(evaluated)
    }
    power = {name: each for name, each in metrics.items() if ATTACKS[name].sees is Evidence.POWER}
    finding = judge(power, membership_known=len(evaluated) > 0, doubt=case.order_doubt())
    start = int(np.median(recording.starts[case.sides.profiling]))
    described = settings.model_dump(mode="json", include=None if prepared else _WITHOUT_MODELS)
    report = Report(
        version=version("pscmia"),
        verdict=finding.verdict,
        reason=finding.reason,
        deciding_attack=finding.attack,
        notes=(
            *case.notes(),
            *_balance_notes(labels, evaluated, classes),
            *(each.remark for each in scores.values() if each.remark),
        ),
        traces=TraceFigures(
            source=recording.source,
            chip=BOARDS[settings.board].chip.name if prepared else None,
            file=case.file,
            profiling=0 if rounds else int(case.sides.profiling.sum()),
            target=int(scored.sum()),
            left_out=Problem.count(recording.problems),
            samples=recording.samples,
            window=observed.span.stop - observed.span.start,
            repeats=recording.repeats,
        ),
        cross_validated=bool(rounds),
        target=prepared.target if prepared else None,
        localization=_localization(observed, start, prepared.layer_cycles if prepared else {}),
        evaluated=len(evaluated),
        attacks=metrics,
        settings=described
        | ({"data": Source.parse(settings.data).without_folders()} if prepared else {}),
    )
    page = render_html(report, Curves(values, member, localisation, start))
    columns = {
        "record": rows.record[scored].tolist(),
        "label": [classes[label] for label in rows.label[scored]],
        "member": [None if value == UNKNOWN else value for value in membership[scored].tolist()],
    } | {name: each.values.tolist() for name, each in scores.items()}
    # No crash may leave one analysis's report beside another's scores.
    folder.remove(RESULTS)
    folder.write(
        {
            SCORES: csv_bytes(list(columns), zip(*columns.values(), strict=True)),
            REPORT_JSON: report.model_dump_json(indent=2).encode(),
            REPORT_HTML: page.encode(),
        }
    )
    return AuditResult(
        **dict(report),
        path=folder.path,
        records=rows.record[scored],
        scores={name: each.values for name, each in scores.items()},
        html=page,
    )


def _scores(name: str, rounds: list[Observations], scored: Array) -> Scores:
    """Join the scores of each round's own rows."""
    results, values = [each.scores(name) for each in rounds], np.empty(len(scored))
    for each, result in zip(rounds, results, strict=True):
        values[each.sides.scored] = result.values
    threshold = float(np.median([result.threshold for result in results]))
    return Scores(values[scored], threshold, results[0].remark)


def _balance_notes(labels: Array, evaluated: Array, classes: tuple[str, ...]) -> list[str]:
    notes = []
    if 0 < len(evaluated) < len(labels):
        notes.append(
            f"{len(labels) - len(evaluated):,} of the target's {len(labels):,} records are left "
            "out of the figures, so that each class has as many members as non-members."
        )
        if lacking := [classes[label] for label in np.setdiff1d(labels, labels[evaluated])]:
            notes.append(f"Classes left out for lack of either: {', '.join(lacking)}.")
    return notes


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
