"""From two CSV files through a failed gate to a held-back release that passes. No model is needed."""

import numpy as np
import pandas as pd

import lightning_gnnstab as gs

# Two months of fraud scores stand in for yours. In April there are new accounts, and one region has a new data feed.
random, size = np.random.default_rng(0), 21_000
risk = random.normal(-3, 1.8, size)
accounts = pd.DataFrame(
    {"account": [f"{n:07}" for n in range(size)], "region": random.choice(["north", "south", "west"], size)}
)
accounts["fraud"] = (random.random(size) < 1 / (1 + np.exp(-risk))).astype(int)
for name, rows, noise in (
    ("march.csv", 20_000, 0.4),
    ("april.csv", size, np.where(accounts["region"] == "west", 1.0, 0.4)),
):
    accounts["score"] = 1 / (1 + np.exp(-risk - noise * random.normal(size=size)))
    accounts[:rows].to_csv(name, index=False)

columns = {"id_key": "account", "scores": "score", "labels": "fraud", "groups": "region"}
march, april = (
    gs.read_predictions(name, **columns, adapter=gs.ModelAdapter(threshold=0.2)) for name in ("march.csv", "april.csv")
)


def gate(title, candidate):
    change = gs.compare_release(candidate, march)
    verdicts = gs.check_release(change, min_positive_overlap=0.8, max_quality_drop=0.05)
    print(f"\n{title} {'passes' if all(verdicts) else 'fails'}:")
    for verdict in verdicts[-2:]:
        print(f"  {verdict.what} {verdict.value:.3f}, limit {verdict.limit}")
    return change, verdicts


failed, verdicts = gate("April", april)
print(failed.hotspots()[:3].to_string(index=False))
print(failed.held_back().to_string())

served = gs.hold_back(april, march, min_positive_overlap=0.8)
passed, second_verdicts = gate("April, held back,", served)
table = served.to_frame(wide=True)
table.to_csv("served.csv", index=False)
print(f"served.csv has {len(table):,} answers, of which {table['held'].sum():,} are March's.")
