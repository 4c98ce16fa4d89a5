"""The paper's analysis as it gives it: a scaler, IncrementalPCA, and Extra Trees for each class.

Usage: python benchmarks/peer_recipe.py TRACES.npy RECORDS.csv BLAS_THREADS
"""

import sys

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

BATCH, COMPONENTS, TREES = 128, 50, 500


def batches(traces):
    return (traces[at : at + BATCH].astype(np.float32) for at in range(0, len(traces), BATCH))


def components(profiling, target, threads):
    scaler, pca = StandardScaler(), IncrementalPCA(COMPONENTS, batch_size=BATCH)
    with threadpool_limits(threads):
        for batch in batches(profiling):
            scaler.partial_fit(batch)
        for batch in batches(profiling):
            pca.partial_fit(scaler.transform(batch))
        return [
            np.concatenate([pca.transform(scaler.transform(batch)) for batch in batches(traces)])
            for traces in (profiling, target)
        ]


def randomised_components(profiling, target, threads):
    """scikit-learn's fastest way, which needs all traces in memory as floats."""
    pca = PCA(COMPONENTS, copy=False, svd_solver="randomized", random_state=0)
    model = make_pipeline(StandardScaler(copy=False), pca)
    with threadpool_limits(threads):
        return model.fit_transform(profiling.astype("f4")), model.transform(target.astype("f4"))


def scores(profiling, target, labels, member, target_labels):
    found = np.empty(len(target))
    for label in np.unique(labels):
        model = make_pipeline(StandardScaler(), ExtraTreesClassifier(TREES, n_jobs=-1))
        model.fit(profiling[labels == label], member[labels == label])
        found[target_labels == label] = model.predict_proba(target[target_labels == label])[:, 1]
    return found


def main(traces, records, threads):
    rows, traces = pd.read_csv(records), np.load(traces, mmap_mode="r")
    known, asked = rows[rows.model != "target"], rows[rows.model == "target"]
    features = components(traces[: len(known)], traces[len(known) :], int(threads))
    print(roc_auc_score(asked.member, scores(*features, known.label, known.member, asked.label)))


if __name__ == "__main__":
    main(*sys.argv[1:])
