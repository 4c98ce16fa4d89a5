"""The positive controls that read all traces again. They run only where they can change an answer.

That is before `not detected`, and before a gate passes.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from pscmia.attacks import ATTACKS, DEFAULT_ATTACKS, Sees
from pscmia.evaluation import Metrics, PositiveControl, allowed_tpr, level_per_test
from pscmia.experiment._experiment import Experiment
from pscmia.experiment._pairing import records_control
from pscmia.experiment._planted import planted_control

# Up to ten tests are made, and a sound audit must pass them all.
_LEVEL = 0.001


def all_clear_controls(
    experiment: Experiment,
    power_attacks: Mapping[str, Metrics],
    claim: float,
    done: Collection[str],
) -> dict[str, PositiveControl]:
    """Run the controls that are not `done`, up to the first that fails.

    If they pass, the audit will rule out an AUC above `claim`.
    """
    controls: dict[str, Callable[[], PositiveControl]] = {
        "records": lambda: records_control(experiment),
        "missed_leak": lambda: _missed_leak_control(experiment, power_attacks, claim),
        "planted": lambda: planted_control(experiment, level_per_test(power_attacks)),
    }
    results = {}
    for name in (name for name in controls if name not in done):
        results[name] = controls[name]()
        if not results[name].passed:
            break
    return results


def _missed_leak_control(
    experiment: Experiment, power_attacks: Mapping[str, Metrics], claim: float
) -> PositiveControl:
    """Look for a difference between the target's two sides that the attacks missed."""
    for other, name, remedy in _other_routes(experiment, power_attacks):
        found = other.run(ATTACKS[name]())
        # An attack that was merely left out is judged as it would have been in the verdict.
        level = level_per_test({**power_attacks, name: found}) if other is experiment else _LEVEL
        auc = found.auc_ci[1] if other is experiment else found.auc
        by_tpr = found.tpr_p_value < level and found.tpr_at_1pct_fpr > allowed_tpr(claim)
        if by_tpr or (found.p_value < level and auc > claim):
            return PositiveControl(
                False,
                f"The attacks missed a difference between the target's members and non-members: "
                f"{name} reaches an AUC of {found.auc:.3f}, and finds {found.tpr_at_1pct_fpr:.1%} "
                f"at 1% FPR, {remedy}",
            )
    return PositiveControl(
        True, "A cross-validation within the target's own traces finds no more than the attacks."
    )


def _other_routes(
    experiment: Experiment, power_attacks: Mapping[str, Metrics]
) -> Iterator[tuple[Experiment, str, str]]:
    """Yield an experiment, an attack, and the end of the sentence that reports its success."""
    traces = experiment.traces
    # The emulated bench starts each capture at random.
    starts = traces.starts[experiment.scored] * (traces.source != "emulated")
    names = ("poi", "timing") if np.ptp(starts) else ("poi",)
    for name in DEFAULT_ATTACKS:
        kind = ATTACKS[name]
        can_run = kind.sees == Sees.POWER and (experiment.has_models or not kind.needs_models)
        if can_run and name not in power_attacks and (name != "timing" or name in names):
            yield experiment, name, f"and was not among them. Add --attack {name}."
    within = replace(experiment, within_target=True)
    for name in names if not experiment.folds else ():
        yield (
            within,
            name,
            "when it is cross-validated within the target's own records. So the shadows do not "
            "leak as the target does: check their member column, their traces and their training.",
        )
    if starts.any():
        yield (
            replace(within, traces=traces.as_captured()),
            "poi",
            "when it is cross-validated on the target's traces as they were captured. So the "
            "alignment loses it: cut the traces to the part that leaks.",
        )
