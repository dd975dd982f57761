"""``gnnstab molecules``: a study of atoms, with the settings that suit molecules."""

from collections.abc import Iterator
from typing import Any

from jsonargparse import Namespace

from .._files import expanded
from ..study import StudyResult
from ..zoo import MoleculeDataModule
from ._molecule_options import MoleculeOptions
from ._options import StudyOptions
from ._study import run_study

_OF_THE_FILE = (
    "label_columns",
    "smiles_column",
    "name_column",
    "task",
    "classes",
    "decimal",
    "truth_smarts",
    "num_graphs",
)
_OF_THE_STUDY = ("seeds", "seed", "max_epochs", "patience", "explainers", "max_explanations", "progress", "device")
_RATIO = 0.5  # at lower ones, the score less often tells true atoms from false ones


def run_molecules(options: Any) -> Iterator[StudyResult]:
    reading = {name: options[name] for name in _OF_THE_FILE}
    data, file = MoleculeDataModule(options.file, **reading), expanded(options.file)
    adapter: dict[str, Any] = {} if options.threshold is None else {"threshold": options.threshold}
    title, columns, class_names = (
        f"{file.name}: {', '.join(data.table.label_columns[:4])}",
        data.table.label_columns,
        [],
    )
    if (column := options.explained_column) is not None:
        if column not in columns or len(columns) == 1:
            raise ValueError(f"`--explained_column` must be one of several label columns, {columns}; got {column!r}.")
        adapter["output_index"] = columns.index(column)
        title, class_names = f"{file.name}: {column}", data.table.classes or [column]
    atoms: dict[str, Any] = {"on": "nodes", "ratio": _RATIO} if options.explainers else {}
    study = StudyOptions(
        options.out,
        "MoleculeGNN",
        {"class_path": str(file), "init_args": reading},
        adapter=adapter,
        title=options.title or title + ", …" * (column is None and len(columns) > 4),
        class_names=class_names,
        **{name: options[name] for name in _OF_THE_STUDY},
        **atoms,
    )
    if not options.explainers and options.max_explanations == MoleculeOptions.max_explanations:
        study.max_explanations = StudyOptions.max_explanations
    return run_study(Namespace(**vars(study)), data)
