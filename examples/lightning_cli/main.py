"""The callbacks and an ensemble from YAML: `python main.py fit --config config.yaml`."""

from lightning.pytorch.cli import LightningCLI

from lightning_gnnstab import zoo


class Motifs(zoo.GraphDataModule):
    def __init__(self, num_graphs: int = 300):
        super().__init__(zoo.ba3(num_graphs))


if __name__ == "__main__":
    LightningCLI(datamodule_class=Motifs)
