"""The negative controls. Neither should be above chance."""

import numpy as np

from pscmia.attacks import AnyAttack, Pscmia, ReferenceStatistic, Sees, difficulty
from pscmia.evaluation import Metrics, input_only
from pscmia.experiment._experiment import Experiment


def negative_controls(experiment: Experiment, attack: AnyAttack) -> dict[str, Metrics]:
    """Return the controls' figures. `shuffled` runs `attack` on a permuted membership."""
    if not len(experiment.evaluated):
        return {}
    controls = {"input_only": _input_only(experiment)} if experiment.has_models else {}
    # The forests would take as long again, and the check is not of them.
    attack = Pscmia("logistic") if isinstance(attack, Pscmia) else attack
    return controls | {"shuffled": experiment.with_permuted_membership("shuffled").run(attack)}


def _input_only(experiment: Experiment) -> Metrics:
    rows, evaluated = experiment.records.rows, experiment.evaluated
    usual = difficulty(experiment.attacker.evidence(Sees.SCORES, target=True))
    margins = usual[
        np.cumsum(experiment.scored)[evaluated] - 1,
        rows.label[evaluated],
        ReferenceStatistic.MARGIN,
    ]
    return input_only(experiment.sample, rows.inputs[evaluated], margins)
