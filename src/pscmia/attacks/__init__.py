"""Membership inference attacks. A new one is a module here, and a line in `ATTACKS`.

The paper's steps: `EndTemplate` (IV-B), `localise` (III-E), then `Pscmia` (III-F and III-G).
Those of `Calibrated`: `_anchors`, `_turns`, `_recovery`, then `_difficulty`. `Adaptive` puts
`_survey` and `_products` before them.
"""

from pscmia.attacks._adaptive import Adaptive
from pscmia.attacks._attack import (
    Attack,
    Candidates,
    Evidence,
    Extracted,
    Means,
    Part,
    Reference,
    Whole,
)
from pscmia.attacks._calibrated import Calibrated, CalibratedLogits, CalibratedNoLabel
from pscmia.attacks._classifiers import CLASSIFIERS, classifiers_on_threads
from pscmia.attacks._confidence import Confidence
from pscmia.attacks._correctness import Correctness
from pscmia.attacks._difficulty import REFERENCES, difficulty
from pscmia.attacks._entropy import Entropy
from pscmia.attacks._label_only import LABEL_ONLY_REFERENCES, LabelOnly
from pscmia.attacks._lira import Lira
from pscmia.attacks._localise import LONGEST_WINDOW, Localisation, localise, symmetric_kl
from pscmia.attacks._loss import Loss
from pscmia.attacks._per_class import FEWEST_EXAMPLES, PerClass, own_classifiers
from pscmia.attacks._poi import PointsOfInterest, Timing, selection_threshold
from pscmia.attacks._pscmia import BY_VALIDATION, COMPONENTS, Pscmia
from pscmia.attacks._rmia import Rmia
from pscmia.attacks._roc import roc
from pscmia.attacks._shadow import Shadow
from pscmia.attacks._synchronise import BEFORE_END, EndTemplate, end_pattern

ATTACKS: dict[str, type[Attack]] = {
    "adaptive": Adaptive,
    "calibrated": Calibrated,
    "calibrated_no_label": CalibratedNoLabel,
    "pscmia": Pscmia,
    "poi": PointsOfInterest,
    "timing": Timing,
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
# One trains hundreds of models. The others would only take a share of the verdict's 5%, where
# the firmware is plain.
_ON_REQUEST = ("label_only", "calibrated_no_label", "adaptive")
DEFAULT_ATTACKS = tuple(name for name in ATTACKS if name not in _ON_REQUEST)
ATTACKS_WITHOUT_MODELS = tuple(name for name, kind in ATTACKS.items() if not kind.needs_models)

__all__ = [
    "ATTACKS",
    "ATTACKS_WITHOUT_MODELS",
    "BEFORE_END",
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
    "Part",
    "PerClass",
    "Pscmia",
    "Reference",
    "Whole",
    "classifiers_on_threads",
    "difficulty",
    "end_pattern",
    "localise",
    "own_classifiers",
    "roc",
    "selection_threshold",
    "symmetric_kl",
]
