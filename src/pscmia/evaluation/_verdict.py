"""From the power attacks' metrics to one of three answers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, final

from pscmia.evaluation._metrics import Metrics

_LEVEL = 0.05
_CONTROL_LEVEL = 0.005
_AUC_TO_RULE_OUT = 0.60
_FAULTS = {
    "input_only": "members and non-members differ in themselves, and an attack may see only that. "
    "Draw both from the same data, at random.",
    "shuffled": "an attack predicted a made-up membership. One audit in 200 does so by chance; if "
    "another seed does too, the pipeline has a fault.",
}


class Verdict(StrEnum):
    """The audit's answer. None of them means "safe"."""

    LEAKS = "leaks"
    NOT_DETECTED = "not detected"
    INCONCLUSIVE = "inconclusive"


class Finding(NamedTuple):
    """A verdict, why, and the power attack on which it rests, if any."""

    verdict: Verdict
    reason: str
    attack: str | None = None


@final
@dataclass(frozen=True)
class Gate:
    """Whether an audit stays within the user's `max_auc`."""

    max_auc: float
    passed: bool
    reason: str


def failed(control: Metrics) -> bool:
    """Return whether a control found what it never should."""
    return control.p_value < _CONTROL_LEVEL


def judge(
    power_attacks: Mapping[str, Metrics],
    controls: Mapping[str, Metrics],
    *,
    membership_known: bool,
    doubt: str | None = None,
    weakness: str | None = None,
) -> Finding:
    """Return the verdict. The 5% level is shared among the attacks tried (Bonferroni).

    `doubt` is a reason, if there is one, to trust none of the figures. `weakness` is one to think
    that they understate the leak.
    """
    if not membership_known:
        reason = "The target's membership is unknown, so its scores cannot be checked."
        return Finding(Verdict.INCONCLUSIVE, reason)
    if doubt:
        return Finding(Verdict.INCONCLUSIVE, doubt)
    for name, control in controls.items():
        if failed(control):
            reason = f"The {name} control is above chance (AUC {control.auc:.3f}): {_FAULTS[name]}"
            return Finding(Verdict.INCONCLUSIVE, reason)
    if not power_attacks:
        return Finding(Verdict.INCONCLUSIVE, "No power attack ran.")
    tried = len(power_attacks)
    significant = [name for name, each in power_attacks.items() if each.p_value * tried < _LEVEL]
    if significant:
        name = max(significant, key=lambda name: power_attacks[name].auc)
        p_value = power_attacks[name].p_value * tried
        chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
        return Finding(Verdict.LEAKS, f"The {name} attack is above chance ({chance}).", name)
    name = max(power_attacks, key=lambda name: power_attacks[name].auc_ci[1])
    highest = power_attacks[name].auc_ci[1]
    if weakness:
        return Finding(
            Verdict.INCONCLUSIVE, f"No power attack is above chance, but {weakness}", name
        )
    if highest >= _AUC_TO_RULE_OUT:
        reason = (
            f"No power attack is above chance, yet an AUC of {_AUC_TO_RULE_OUT:.2f} cannot be "
            "ruled out. Audit more records."
        )
        return Finding(Verdict.INCONCLUSIVE, reason, name)
    # Rounded up, and never below chance, so that it claims no more than was shown.
    bound = max(math.ceil(highest * 1000) / 1000, 0.5)
    reason = (
        f"No power attack is above chance. An AUC above {bound:.3f} is ruled out for the attacks "
        "that ran; a stronger attack or a better probe may still succeed."
    )
    return Finding(Verdict.NOT_DETECTED, reason, name)


def gate(max_auc: float, power_attacks: Mapping[str, Metrics], finding: Finding) -> Gate:
    """Pass unless the verdict is inconclusive, or a power attack's interval passes the limit."""
    if finding.verdict is Verdict.INCONCLUSIVE:
        return Gate(max_auc, False, "the audit is inconclusive")
    name = max(power_attacks, key=lambda name: power_attacks[name].auc_ci[1])
    highest = power_attacks[name].auc_ci[1]
    return Gate(max_auc, highest <= max_auc, f"the AUC of {name} may be as high as {highest:.4f}")
