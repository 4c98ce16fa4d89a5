"""The third stage: run the attacks, judge them, and write the results."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version

import numpy as np

from pscmia._arrays import Array
from pscmia._cache import code_key, content_key, file_digest
from pscmia._errors import InputError
from pscmia.attacks import AnyAttack, OnDevice, Sees
from pscmia.chips import BOARDS
from pscmia.data import TARGET
from pscmia.evaluation import PER_GROUP, Verdict, epsilon_bound, gate
from pscmia.experiment import (
    Experiment,
    Scores,
    attribute_leak,
    judge_with_controls,
    negative_controls,
    trace_weaknesses,
)
from pscmia.readers import Problem
from pscmia.report import (
    AttackFigures,
    Curves,
    Report,
    Share,
    TraceFigures,
    render_html,
)
from pscmia.run import (
    INPUTS,
    REPORT_HTML,
    REPORT_JSON,
    RESULTS,
    Settings,
    firmware_file,
    model_file,
    prepared_membership,
)
from pscmia.sca import stretches
from pscmia.stages._advice import model_weaknesses, next_step
from pscmia.stages._exposed import exposed_groups, exposed_records
from pscmia.stages._localization import Localization
from pscmia.stages._notes import balance_notes, experiment_notes, firmware_notes, outputs_notes
from pscmia.stages._result import AuditResult
from pscmia.stages._score_files import score_files


def analyze_experiment(experiment: Experiment, settings: Settings) -> AuditResult:
    """Run the attacks of `settings`, and write the results into the experiment's folder."""
    attacks, left_out = _runnable(experiment, settings)
    folder, compute = experiment.folder, partial(_results, experiment, settings, attacks, left_out)
    key = _results_key(experiment, settings)
    found = compute() if key is None else folder.cache.fetch("results", key, compute)
    files = {name: found[name].tobytes() for name in RESULTS if name in found}
    # No crash may leave one analysis's report beside another's scores.
    folder.remove(RESULTS)
    folder.write(files)
    return AuditResult(
        **dict(Report.model_validate_json(files[REPORT_JSON])),
        path=folder.path,
        records=found["records"],
        scores={name: found[name] for name in attacks},
        html=files[REPORT_HTML].decode(),
    )


def _runnable(experiment: Experiment, settings: Settings) -> tuple[dict[str, AnyAttack], list[str]]:
    """Return the attacks that can run, and a note for each cause that stops others."""
    attacks, stopped = {}, dict[str, list[str]]()
    for name, attack in settings.attacks.items():
        if cause := experiment.obstacle(attack):
            stopped.setdefault(cause, []).append(name)
        else:
            attacks[name] = attack
    notes = [f"{', '.join(names)} cannot run: {cause}" for cause, names in stopped.items()]
    if notes and not any(each.sees == Sees.POWER for each in attacks.values()):
        raise InputError(notes[0])
    return attacks, [f"{note}." for note in notes]


def _results_key(experiment: Experiment, settings: Settings) -> str | None:
    """Return a digest of all that the results depend on, unless an attack has no fingerprint."""
    fingerprints = {name: each.fingerprint for name, each in settings.attacks.items()}
    if None in fingerprints.values():
        return None
    (rows, *known, names), traces = experiment.records, experiment.traces
    return content_key(
        *(version("pscmia"), code_key("."), settings.model_dump_json(), fingerprints),
        *(experiment.folder.manifest.prepared, *vars(rows).values(), *known, *names),
        experiment.folder.manifest.digests,
        *(traces.key, traces.source, traces.repeats, experiment.as_prepared, experiment.file),
    )


def _results(
    experiment: Experiment,
    settings: Settings,
    attacks: Mapping[str, AnyAttack],
    left_out: Sequence[str],
) -> dict[str, Array]:
    """Return the bytes of each of the `RESULTS`, the scored `records`, and each attack's scores."""
    (rows, classes, *_), traces = experiment.records, experiment.traces
    folder, attacker = experiment.folder, experiment.attacker
    prepared, scored, member = folder.manifest.prepared, experiment.scored, experiment.sample.member
    scores = experiment.all_scores(attacks)
    values = {name: experiment.by_record(each) for name, each in scores.items()}
    both = {
        label: AttackFigures(**vars(found), sees=Sees(attacks[name].sees))
        for name, each in scores.items()
        if len(member)
        for label, found in experiment.measure_both(name, each).items()
    }
    metrics, per_group = (
        {name: both[name + suffix] for name in scores if name + suffix in both}
        for suffix in ("", PER_GROUP)
    )
    # The verdict and the gate take the worse of records and groups.
    power = {name: each for name, each in both.items() if each.sees is Sees.POWER}
    controls = negative_controls(experiment, next(iter(attacks.values())))
    match, groups = prepared and prepared.shadows, experiment.sample.groups
    weaknesses, is_our_split = list(trace_weaknesses(experiment, attacker.excess)), False
    if prepared:
        split = prepared_membership(folder, rows)
        weaknesses += model_weaknesses(experiment, settings, attacks, split)
        is_our_split = not settings.trained_file and np.array_equal(
            split[experiment.evaluated], member
        )
    firmware = prepared.firmware if prepared else None
    can_attribute = bool(prepared and prepared.has_shadow_firmware)
    attribution = (
        attribute_leak(folder, experiment.executor) if firmware and can_attribute else None
    )
    localization = Localization(experiment, attribution)
    if OnDevice.name in scores and not np.ptp(scores[OnDevice.name].values):
        weaknesses.append("on_device could not tell any two records apart, so it tested nothing.")
    if traces.source == "emulated" and attribution:
        weaknesses += localization.weaknesses(_read_by_adaptive(experiment, scores))
    finding, positive_controls = judge_with_controls(
        experiment, power, controls, weaknesses, settings.max_auc
    )
    leaks = finding.verdict is Verdict.LEAKS
    if leaks and prepared and not firmware:
        localization = Localization(experiment, attribute_leak(folder, experiment.executor))
    deciding = finding.attack and finding.attack.removesuffix(PER_GROUP)
    surest, named = values[deciding] if leaks and deciding else None, settings.name_records
    chip = firmware.core if firmware else BOARDS[settings.board].chip.name
    cross_validated = any(map(experiment.cross_validates, attacks.values()))
    captures = _most_captures(experiment, attacks)
    budget = f"at most {captures} captures" if captures > 1 else "one capture"
    report = Report(
        version=version("pscmia"),
        date=datetime.now(UTC).date(),
        digests=_digests(experiment),
        verdict=finding.verdict,
        reason=finding.reason + f" The attacks had {budget} of each record." * bool(finding.attack),
        deciding_attack=deciding,
        next_step=next_step(finding, power, experiment, settings),
        gate=gate(settings.max_auc, power, finding) if settings.max_auc else None,
        notes=(
            *(firmware_notes(prepared, settings, traces.source) if prepared else ()),
            *(outputs_notes(metrics) if settings.harden else ()),
            *experiment_notes(experiment, cross_validated),
            *left_out,
            *(text for text in finding.weaknesses if text not in finding.reason),
            *balance_notes(
                rows.label[experiment.distinct], experiment.sample.labels, classes, bool(prepared)
            ),
        ),
        remarks=tuple(dict.fromkeys(each.remark for each in scores.values() if each.remark)),
        traces=TraceFigures(
            source=traces.source,
            chip=chip if prepared else None,
            file=experiment.file,
            profiling=0 if experiment.folds else int(experiment.split.profiling.sum()),
            target=int(scored.sum()),
            left_out=Problem.count(traces.problems),
            samples=traces.samples,
            window=attacker.window.stop - attacker.window.start,
            repeats=traces.repeats,
            captures=captures,
        ),
        cross_validated=cross_validated,
        target=prepared.target if prepared else None,
        firmware=firmware,
        localization=localization.figures(),
        shadows=match,
        evaluated=len(member),
        groups=None if groups is None else len(np.unique(groups)),
        attacks=metrics,
        per_group=per_group or None,
        controls=controls,
        positive_controls=positive_controls,
        share_of_ceiling=_share_of_ceiling(experiment, values) if finding.attack else None,
        # Guesses that a cross-validation made from the true membership prove nothing of the model,
        # and the bound needs records that were made members by chance, each by itself.
        epsilon=epsilon_bound({name: values[name] for name in power}, member)
        if finding.attack and is_our_split and not experiment.folds and groups is None
        else None,
        exposed=() if surest is None else tuple(exposed_records(experiment, surest, named=named)),
        exposed_groups=()
        if surest is None
        else tuple(exposed_groups(experiment, surest, named=named)),
        settings=settings.for_report(match.recipe if match else settings.training, bool(prepared)),
    )
    pictures = [
        rows.inputs[row]
        for row in (each.row for each in report.exposed)
        if settings.thumbnails and prepared
    ]
    where = attacker.localisation, localization.start
    page = render_html(
        report, Curves(values, experiment.sample, *where, pictures, localization.leaks())
    )
    files = score_files(experiment, {name: each.values for name, each in scores.items()}) | {
        REPORT_JSON: report.model_dump_json(indent=2).encode(),
        REPORT_HTML: page.encode(),
    }
    return {name: np.frombuffer(content, np.uint8) for name, content in files.items()} | {
        "records": rows.record[scored],
        **{name: each.values for name, each in scores.items()},
    }


def _read_by_adaptive(experiment: Experiment, scores: Mapping[str, Scores]) -> list[range] | None:
    """Return the ranges of depth that `adaptive` has read. With a remark, it read none."""
    if "adaptive" not in scores:
        return None
    program = experiment.attacker.laboratory.program
    return stretches(program.last_loops()) if program and not scores["adaptive"].remark else []


def _most_captures(experiment: Experiment, attacks: Mapping[str, AnyAttack]) -> int:
    """Return the most captures of one of the target's records that any attack has used."""
    stored = experiment.traces.repeats * np.bincount(experiment.record_numbers[experiment.scored])
    takes_more = experiment.traces.source == "emulated" and OnDevice.name in attacks
    return max(int(stored.max()), experiment.captures * takes_more)


def _digests(experiment: Experiment) -> dict[str, str]:
    """Return the digests of the user's files. The run's own stand in for those that are none."""
    folder, digests = experiment.folder, dict(experiment.folder.manifest.digests)
    own = {"model": model_file(TARGET), "firmware": firmware_file(TARGET)}
    own |= {} if "train" in digests else {"data": INPUTS}
    for name, file in own.items():
        if name not in digests and folder.is_own(file):
            digests[name] = file_digest(folder.path / file)
    return digests | ({"traces": experiment.traces.digest} if experiment.traces.digest else {})


def _share_of_ceiling(experiment: Experiment, scores: Mapping[str, Array]) -> Share | None:
    if "calibrated" not in scores or "calibrated_logits" not in scores:
        return None
    share = experiment.sample.share_of_tpr(scores["calibrated"], scores["calibrated_logits"])
    return None if share is None else Share(value=share[0], ci=share[1])
