"""Count the verdicts of many small audits: with a real leak, with none, and with a flawed list.

Usage: python benchmarks/verdicts.py DATA RESULTS.jsonl [AUDITS]

DATA is CIFAR-10 as an `.npz`; or `grouped` or `uneven`, the watch example's windows with classes
of very different sizes, with and without their recordings as groups.

Each seed is one audit. Its null version keeps the target's non-members alone, and calls a random
half of them members, so that the target trained on neither group. Its flawed version moves the
hardest 15% of those among the non-members. A run goes on from the seeds that RESULTS has.
"""

import json
import runpy
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import pscmia
from pscmia.attacks._difficulty import margins
from pscmia.evaluation import failed
from pscmia.models import float_logits
from pscmia.pipeline import Rows, RunFolder

SETTINGS = {"train_size": 400, "shadows": 1, "attack": ["calibrated", "pscmia"]}
FIRST_SEED = 1000
WITH_A_LEAK = 20
# The share of each exercise's windows that is kept. The last two classes are tiny.
KEPT = (1, 0.6, 0.3, 0.15, 0.08, 0.015, 0.008)


def outcome(result):
    broken = [name for name, control in result.controls.items() if failed(control)]
    return {"verdict": result.verdict.value, "failed": broken}


def relabelled(run, records, rows, member):
    """Analyse the run with `member` for `rows`, and the target's other rows unknown."""
    column = records.member.astype("Int64").mask(records.model == "target")
    column[rows] = member.astype(int)
    records.assign(member=column).to_csv(run / "records.csv", index=False)
    return outcome(pscmia.analyze(run))


def uneven_windows(path, grouped):
    runpy.run_path(Path(__file__).parents[1] / "examples/watch/make_data.py")["main"](path)
    x, y, groups = np.load(path).values()
    share = np.array(KEPT)[np.unique(y, return_inverse=True)[1]]
    kept = np.random.default_rng(0).random(len(y)) < share
    np.savez(path, x=x[kept], y=y[kept], **{"groups": groups[kept]} if grouped else {})
    return {"data": path, "hidden": [32]}


def audit(data, seed, run):
    board, is_cifar = ("stm32f3", "xmega")[seed % 2], data not in ("grouped", "uneven")
    own = (
        {"data": f"cifar10={data}"}
        if is_cifar
        else uneven_windows(run / "x.npz", data == "grouped")
    )
    pscmia.capture(pscmia.prepare(board=board, seed=seed, out=run, **own, **SETTINGS))
    records, rng, first = pd.read_csv(run / "records.csv"), np.random.default_rng(seed), {}
    outside = np.flatnonzero((records.model == "target") & (records.member == 0))
    unit = np.unique(records.get("group", records.index)[outside], return_inverse=True)[1]
    member = (rng.permutation(unit.max() + 1) < (unit.max() + 1) / 2)[unit]
    if is_cifar and seed < FIRST_SEED + WITH_A_LEAK:
        first["leak"] = outcome(pscmia.analyze(run))
        # Hard for a shadow, which is not among the models that the control asks.
        folder = RunFolder(run)
        rows = Rows.of(folder).take(outside)
        ease = margins(float_logits(folder.graph("shadow1"), rows.inputs))
        ease = ease[np.arange(len(ease)), rows.label]
        draw = np.where(ease < np.quantile(ease, 0.15), -1, rng.random(len(ease)))
        first["flawed"] = relabelled(run, records, outside, draw > np.median(draw))
    return {"seed": seed, "null": relabelled(run, records, outside, member)} | first


def main(data, results, audits="100"):
    path = Path(results)
    path.touch()
    done = [json.loads(line) for line in path.read_text().splitlines()]
    for seed in range(FIRST_SEED + len(done), FIRST_SEED + int(audits)):
        with TemporaryDirectory() as folder:
            done.append(audit(data, seed, Path(folder)))
        with path.open("a") as file:
            print(json.dumps(done[-1]), file=file)
    for kind in ("null", "leak", "flawed"):
        outcomes = [each[kind] for each in done if kind in each]
        verdicts = Counter(each["verdict"] for each in outcomes)
        controls = Counter(name for each in outcomes for name in each["failed"])
        print(
            f"{kind}: {len(outcomes)} audits, {dict(verdicts)}; controls failed: {dict(controls)}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
