"""Two months' answers as tables, for each task, and the plain way to decide on them."""

import numpy as np
import pandas as pd

import lightning_gnnstab as gs

CLASSES, ASSAYS, THRESHOLD, TOP_K = ["cat", "dog", "eel"], ["a", "b"], 0.3, 3
OPTIONS = {
    "binary": {"scores": "p", "labels": "y"},
    "threshold": {"scores": "p", "labels": "y", "adapter": gs.ModelAdapter(threshold=THRESHOLD)},
    "classes": {"scores": [f"p_{name}" for name in CLASSES], "labels": "y"},
    "labels": {
        "scores": ["pa", "pb"],
        "labels": ["ya", "yb"],
        "adapter": gs.ModelAdapter(threshold=[0.3, 0.6], multilabel=True),
    },
    "values": {"scores": "v", "labels": "y", "adapter": gs.ModelAdapter(tolerance=0.5)},
    "lists": {"scores": "s", "labels": "y", "id_key": ["user", "film"], "adapter": gs.ModelAdapter(top_k=TOP_K)},
}


def _sigmoid(values):
    return 1 / (1 + np.exp(-values))


def month(task, number, size=240):
    """The later month has lost some items and gained others, and each has its own order."""
    truth, noise = np.random.default_rng(0).normal(size=(size + 40, 3)), np.random.default_rng(number + 1)
    seen, places = truth + 0.7 * noise.normal(size=truth.shape), np.arange(size + 40)
    table = pd.DataFrame({"account": [f"{n:05}" for n in places], "region": np.array(["NA", "EU", "=X"])[places % 3]})
    if task in ("binary", "threshold"):
        table = table.assign(p=_sigmoid(seen[:, 0]), y=(truth[:, 0] > 0).astype(int))
    if task == "classes":
        table[OPTIONS[task]["scores"]] = np.exp(seen) / np.exp(seen).sum(1, keepdims=True)
        table["y"] = np.array(CLASSES)[truth.argmax(1)]
    if task == "labels":
        table[["pa", "pb"]], table[["ya", "yb"]] = _sigmoid(seen[:, :2]), (truth[:, :2] > 0).astype(int)
    if task == "values":
        table = table.assign(v=seen[:, 0] * 2, y=truth[:, 0] * 2)
    if task == "lists":
        table = table.assign(user=places // 10, film=[f"f{n % 10}" for n in places], s=seen[:, 0] * (number + 1))
        table["y"] = (truth[:, 0] > 0.5).astype(int)
    first = 20 * min(number, 1)
    return table[first : size + first].sample(frac=1, random_state=number).reset_index(drop=True)


def read(task, source, **options):
    return gs.read_predictions(source, **{"id_key": "account"} | OPTIONS[task] | options)


def decisions(task, table):
    """``[rows, labels]``."""
    scores = table[np.atleast_1d(OPTIONS[task]["scores"])].to_numpy()
    if task == "lists":
        return (table.groupby("user")["s"].rank(ascending=False, method="first") <= TOP_K).to_numpy()[:, None] * 1
    if task in ("classes", "values"):
        return scores.argmax(1, keepdims=True) if task == "classes" else scores
    return (scores >= {"binary": 0.5, "threshold": THRESHOLD, "labels": np.array([0.3, 0.6])}[task]) * 1


def shared(old, new):
    """Both tables' rows for the accounts that both have, in the order of the first."""
    old = old[old["account"].isin(new["account"])].reset_index(drop=True)
    return old, new.set_index("account").loc[old["account"]].reset_index()


def measure(name, then, now):
    if name == "churn":
        return np.mean(abs(then - now) > 0.5)
    if name == "mae":
        return np.mean(abs(then - now))
    return (then * now).sum() / (np.maximum(then, now) if name == "positive_overlap" else then).sum()
