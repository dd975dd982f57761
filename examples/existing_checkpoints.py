"""From checkpoints that you already have to a report, without retraining."""

import lightning as L

import lightning_gnnstab as gs

data = gs.zoo.GraphDataModule(gs.zoo.ba3(300))

# Three ordinary runs stand in for yours.
paths = [f"runs/seed_{seed}.ckpt" for seed in range(3)]
for seed, path in enumerate(paths):
    L.seed_everything(seed)
    trainer = L.Trainer(max_epochs=10, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(gs.zoo.GIN(1, 3), data)
    trainer.save_checkpoint(path)

ensemble = gs.EnsembleModule.from_checkpoints(gs.zoo.GIN, paths)
result = gs.examine(ensemble, data.test, explainers=["saliency"])
gs.save_result(result, "runs/study")
print(gs.write_report(result, "runs/study/report.html"))
