"""Write an attack of your own, and see it in the report beside pscmia's.

Run: python examples/own_attack.py [RUN]
"""

import sys

import numpy as np

import pscmia


class MeanDifference(pscmia.Attack):
    """Weighs the `points` samples at which the shadows' members and non-members differ most."""

    def __init__(self, points=50):
        self.points = points

    def fit(self, profiling, member):
        traces = profiling.traces.read()
        difference = traces[member].mean(axis=0) - traces[~member].mean(axis=0)
        effect = difference / (traces.std(axis=0) + 1e-9)
        self.chosen = np.argsort(-np.abs(effect))[: self.points]
        self.weights = (difference / (traces.var(axis=0) + 1e-9))[self.chosen]

    def score(self, target):
        return target.traces.read()[:, self.chosen] @ self.weights


def main(out="own-attack-run", **settings):
    attacks = ["pscmia", MeanDifference(points=20)]
    result = pscmia.audit(attack=attacks, out=out, quiet=True, **settings)
    for name, figures in result.attacks.items():
        print(f"{name}: an emulated AUC of {figures.auc:.3f}")

    run = pscmia.open_run(out)
    members = run.records.member[run.records.model == "target"].sum()
    print(f"{len(run.traces):,} traces of {run.traces.samples:,} samples; {members} members")
    return result


if __name__ == "__main__":
    main(*sys.argv[1:])
