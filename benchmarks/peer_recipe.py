"""The paper's analysis as it gives it: a scaler, IncrementalPCA, and Extra Trees for each class.

Usage: python benchmarks/peer_recipe.py TRACES.npy RECORDS.csv
"""

import sys

import numpy as np
import pandas as pd
from sklearn.decomposition import IncrementalPCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

BATCH, COMPONENTS, TREES = 128, 50, 500


def batches(traces):
    return (traces[at : at + BATCH].astype(np.float32) for at in range(0, len(traces), BATCH))


def components(profiling, target):
    scaler, pca = StandardScaler(), IncrementalPCA(COMPONENTS, batch_size=BATCH)
    for batch in batches(profiling):
        scaler.partial_fit(batch)
    for batch in batches(profiling):
        pca.partial_fit(scaler.transform(batch))
    return [
        np.concatenate([pca.transform(scaler.transform(batch)) for batch in batches(traces)])
        for traces in (profiling, target)
    ]


def main(traces, records):
    rows, traces = pd.read_csv(records), np.load(traces, mmap_mode="r")
    known, asked = rows[rows.model != "target"], rows[rows.model == "target"]
    profiling, target = components(traces[: len(known)], traces[len(known) :])
    scores = np.empty(len(asked))
    for label in known.label.unique():
        model = make_pipeline(StandardScaler(), ExtraTreesClassifier(TREES, n_jobs=-1))
        model.fit(profiling[known.label == label], known.member[known.label == label])
        scores[asked.label == label] = model.predict_proba(target[asked.label == label])[:, 1]
    print(roc_auc_score(asked.member, scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
