"""An ensemble on two processes. The callbacks count each graph once, though 31 do not divide by two."""

import lightning as L

import lightning_gnnstab as gs

if __name__ == "__main__":
    data = gs.zoo.GraphDataModule(gs.zoo.ba3(310))
    ensemble = gs.EnsembleModule(lambda: gs.zoo.GIN(1, 3), num_members=3, patience=3)
    callbacks = [gs.ChurnCallback(), gs.DisagreementCallback(), gs.OARCallback()]
    L.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=5, callbacks=callbacks).fit(ensemble, data)
