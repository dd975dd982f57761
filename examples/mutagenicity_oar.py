"""A GIN on Mutagenicity, with OAR for two explainers in TensorBoard at each validation."""

import argparse
import os

import lightning as L

import lightning_gnnstab as gs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
epochs = parser.parse_args().epochs

data = gs.zoo.GraphDataModule(gs.zoo.graph_dataset("Mutagenicity", os.environ.get("GNNSTAB_DATA", "data")))
model, oar = gs.zoo.GIN(in_channels=14, num_classes=2), gs.OARCallback({"saliency": "saliency", "random": "random"})
trainer = L.Trainer(max_epochs=epochs, devices=1, callbacks=[oar])
trainer.fit(model, data)

print(gs.compare_explainers(model, data.test, ["saliency", "gradcam"], ood=oar.ood, top_k="truth"))
print(f"tensorboard --logdir {trainer.log_dir}")
