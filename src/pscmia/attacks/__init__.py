"""Membership inference attacks. A new one is a module here, and a line in `ATTACKS`.

The paper's steps: `EndTemplate` (IV-B), `localise` (III-E), then `Pscmia` (III-F and III-G).
Those of `Calibrated`: `_anchors`, `_turns`, `_recovery`, then `_difficulty`.
"""

from pscmia.attacks._attack import Attack, Candidates, Evidence, Extracted, Means
from pscmia.attacks._calibrated import Calibrated, CalibratedLogits, CalibratedNoLabel
from pscmia.attacks._confidence import Confidence
from pscmia.attacks._correctness import Correctness
from pscmia.attacks._difficulty import REFERENCES, difficulty
from pscmia.attacks._entropy import Entropy
from pscmia.attacks._label_only import LABEL_ONLY_REFERENCES, LabelOnly
from pscmia.attacks._lira import Lira
from pscmia.attacks._localise import LONGEST_WINDOW, Localisation, localise, symmetric_kl
from pscmia.attacks._loss import Loss
from pscmia.attacks._per_class import (
    CLASSIFIERS,
    FEWEST_EXAMPLES,
    PerClass,
    own_classifiers,
    scaled_classifier,
    sklearn_on_threads,
)
from pscmia.attacks._pscmia import BY_VALIDATION, COMPONENTS, Pscmia
from pscmia.attacks._rmia import Rmia
from pscmia.attacks._shadow import Shadow
from pscmia.attacks._synchronise import EndTemplate

ATTACKS: dict[str, type[Attack]] = {
    "calibrated": Calibrated,
    "calibrated_no_label": CalibratedNoLabel,
    "pscmia": Pscmia,
    "calibrated_logits": CalibratedLogits,
    "lira": Lira,
    "rmia": Rmia,
    "shadow": Shadow,
    "loss": Loss,
    "confidence": Confidence,
    "entropy": Entropy,
    "correctness": Correctness,
    "label_only": LabelOnly,
}
PAPER_ATTACKS = ("pscmia", "shadow", "loss", "confidence", "entropy", "correctness", "label_only")
# One trains hundreds of models. The other would only take a share of the verdict's 5%.
DEFAULT_ATTACKS = tuple(n for n in ATTACKS if n not in ("label_only", "calibrated_no_label"))

__all__ = [
    "ATTACKS",
    "BY_VALIDATION",
    "CLASSIFIERS",
    "COMPONENTS",
    "DEFAULT_ATTACKS",
    "FEWEST_EXAMPLES",
    "LABEL_ONLY_REFERENCES",
    "LONGEST_WINDOW",
    "PAPER_ATTACKS",
    "REFERENCES",
    "Attack",
    "Candidates",
    "EndTemplate",
    "Evidence",
    "Extracted",
    "Localisation",
    "Means",
    "PerClass",
    "Pscmia",
    "difficulty",
    "localise",
    "own_classifiers",
    "scaled_classifier",
    "sklearn_on_threads",
    "symmetric_kl",
]
