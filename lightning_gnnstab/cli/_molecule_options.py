"""The options of ``gnnstab molecules``."""

from dataclasses import dataclass, field
from typing import Literal

from jsonargparse.typing import NonNegativeInt, PositiveInt


@dataclass
class MoleculeOptions:
    """From a CSV file of SMILES to report.html: would another seed predict the same, and by which atoms?

    Args:
        file: UTF-8 text with a header, as a spreadsheet saves it.
        out: The folder for the results.
        label_columns: What to predict: a column, or a list of them. It may be left out if the file has no other.
        smiles_column: Its name.
        name_column: The molecules' names; by default a molecule is named by its row.
        task: Where the labels do not tell.
        classes: The labels' texts, from class 0 on; of two, the second is the positive one.
        decimal: The decimal mark, where the numbers do not tell.
        truth_smarts: The atoms of every match are the true explanation.
        explained_column: Of several label columns, the one to measure and explain; by default all together.
        threshold: A molecule is positive from this probability on.
        num_graphs: Use at most this many molecules.
        seeds: How many models to train.
        seed: The base of every seed.
        max_epochs: The most epochs for each model.
        patience: Stop a model after so many epochs without improvement, and restore its best weights.
        explainers: Of integrated_gradients, occlusion, gradcam, saliency and gnnexplainer; [] for none.
        max_explanations: How many molecules to explain.
        title: Of the report.
        progress: Show progress bars.
        device: Where the models are measured, such as cuda; by default on the CPU.
    """

    file: str
    out: str = "molecules"
    label_columns: str | list[str] | None = None
    smiles_column: str = "smiles"
    name_column: str | None = None
    task: Literal["classification", "regression"] | None = None
    classes: list[str] | None = None
    decimal: Literal[".", ","] | None = None
    truth_smarts: str | None = None
    explained_column: str | None = None
    threshold: float | None = None
    num_graphs: PositiveInt | None = None
    seeds: PositiveInt = 5
    seed: NonNegativeInt = 0
    max_epochs: PositiveInt = 60
    patience: NonNegativeInt = 10
    explainers: list[str] = field(default_factory=lambda: ["integrated_gradients", "gradcam"])
    max_explanations: PositiveInt = 128
    title: str | None = None
    progress: bool = True
    device: str | None = None
