"""Molecules and their labels from a CSV file of SMILES."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch_geometric.data import Data
from torch_geometric.utils import from_smiles

from .._checks import check_choice, check_count, warn, warn_ignored
from .._chemistry import parse_smiles, rdkit_chem
from .._files import AnyPath
from ..sheets import DecimalMark, LabelTask, Sheet, is_missing, listed_rows, read_labels, read_sheet
from ._named import GraphDataModule, fixed_sample

MoleculeTask = Literal["classification", "multilabel", "regression"]


@dataclass(frozen=True, repr=False)
class MoleculeTable:
    """What ``read_molecules`` found. Rows are numbered as a spreadsheet shows them.

    Attributes:
        graphs: As from PyG's ``from_smiles``, with integer ``x`` and ``edge_attr``. Each also has ``smiles``,
            ``name``, ``y`` and, with a SMARTS, ``node_truth``. ``y`` is ``[1]``, a class or a value; with several
            label columns it is ``[1, columns]``, and NaN where a label is missing.
        rows: The row of each graph.
        task: ``"classification"``, ``"multilabel"`` (a yes or no in each of several columns) or ``"regression"``.
        label_columns: Their names, as the file has them.
        classes: The text of class 0, 1 and so on; empty in a regression.
        invalid_rows: Those left out since their SMILES is empty or cannot be read.
        empty_labels: By column, the other rows that have no label there. A row without any is left out.
    """

    graphs: list[Data]
    rows: list[int]
    task: MoleculeTask
    label_columns: list[str]
    classes: list[str]
    invalid_rows: list[int]
    empty_labels: dict[str, list[int]]

    @property
    def class_names(self) -> list[str]:
        """For ``examine``: the classes, or else the names of the labels or targets."""
        return self.classes if self.task == "classification" else self.label_columns

    @property
    def notes(self) -> list[str]:
        """Sentences that count and name the rows with an invalid SMILES or an empty label."""
        notes = [f"Left out for an invalid SMILES: {listed_rows(self.invalid_rows)}."] if self.invalid_rows else []
        kept = set(self.rows)
        if unlabelled := sorted({row for rows in self.empty_labels.values() for row in rows} - kept):
            notes.append(f"Left out for want of a label: {listed_rows(unlabelled)}.")
        for column, rows in self.empty_labels.items():
            if partly := [row for row in rows if row in kept]:
                notes.append(f"“{column}” is empty in {listed_rows(partly)}, whose other labels count.")
        return notes

    def __repr__(self) -> str:
        return f"MoleculeTable({len(self.graphs):,} molecules, task={self.task!r}, label_columns={self.label_columns})"


def _label_positions(sheet: Sheet, names: str | Sequence[str] | None, taken: list[int]) -> list[int]:
    if names is None:
        others = [place for place, head in enumerate(sheet.header) if head and place not in taken]
        if len(others) != 1:
            raise ValueError(f"Name what to predict with `label_columns`. {sheet.file} has {sheet.listed_columns()}.")
        return others
    found = [sheet.position(name, "label_columns") for name in ([names] if isinstance(names, str) else names)]
    if not found or len({*found, *taken}) < len(found) + len(set(taken)):
        raise ValueError(f"`label_columns` must name columns once each, and not the SMILES or names; got {names!r}.")
    return found


def _graph(smiles: str, pattern: Any) -> Data | None:
    """``None`` for an invalid SMILES, of which ``from_smiles`` would make a graph without nodes."""
    if (molecule := parse_smiles(smiles)) is None:
        return None
    try:
        graph = from_smiles(smiles)
    except ValueError:  # an atom or a bond outside PyG's tables, such as one with a charge of +7
        return None
    if pattern is not None:
        matches = molecule.GetSubstructMatches(pattern, maxMatches=2**31)
        graph.node_truth = torch.zeros(graph.num_nodes, dtype=torch.bool)
        graph.node_truth[[atom for match in matches for atom in match]] = True
    return graph


def _pattern(smarts: str | None) -> Any:
    chem = rdkit_chem()
    pattern = None if smarts is None else chem.MolFromSmarts(smarts)
    if smarts is not None and (pattern is None or not pattern.GetNumAtoms()):
        raise ValueError(f"`truth_smarts` is no valid SMARTS: {smarts!r}.")
    return pattern


def read_molecules(
    path: AnyPath,
    label_columns: str | Sequence[str] | None = None,
    *,
    smiles_column: str = "smiles",
    name_column: str | None = None,
    task: LabelTask | None = None,
    classes: Sequence[str] | None = None,
    truth_smarts: str | None = None,
    decimal: DecimalMark | None = None,
) -> MoleculeTable:
    """Read a CSV file of SMILES and labels. It needs RDKit, which the ``chem`` extra installs.

    Rows with an invalid SMILES or without any label are left out, and a warning names them.

    Args:
        path: UTF-8 text with a header, separated by commas, semicolons, tabs or bars. Titles may stand above it.
        label_columns: What to predict: one column, or several. It may be left out if the file has no other.
        smiles_column: Its name. Case does not matter, here or in the other columns.
        name_column: The molecules' names, for the report. By default a molecule is named by its row.
        task: ``"classification"`` or ``"regression"``. By default words, and 0 and 1, are classes, and numbers with
            fractions are values. Other whole numbers need it.
        classes: The labels' texts, from class 0 on; of two, the second is the positive one. By default they are
            sorted, but no comes before yes and inactive before active.
        truth_smarts: The atoms of every match are the true explanation, ``node_truth``.
        decimal: ``"."`` or ``","``, for a column whose numbers could all be read either way, as ``1,234`` can.

    Returns:
        The graphs, the task, and the rows that were left out.
    """
    check_choice("task", task, (None, "classification", "regression"))
    check_choice("decimal", decimal, (None, ".", ","))
    if isinstance(classes, str) or (classes is not None and task == "regression"):
        raise ValueError(f"`classes` must be a list of the labels' texts, and a regression has none; got {classes!r}.")
    pattern = _pattern(truth_smarts)
    sheet = read_sheet(path, smiles_column, "smiles_column")
    smiles = sheet.position(smiles_column, "smiles_column")
    name = None if name_column is None else sheet.position(name_column, "name_column")
    positions = _label_positions(sheet, label_columns, [smiles] if name is None else [smiles, name])

    graphs = {row: graph for row, cells in sheet.rows.items() if (graph := _graph(cells[smiles], pattern)) is not None}
    if not graphs:
        raise ValueError(f"Column {sheet.header[smiles]!r} of {sheet.file} holds no valid SMILES.")
    columns = {
        sheet.header[place]: {row: sheet.rows[row][place] for row in graphs if not is_missing(sheet.rows[row][place])}
        for place in positions
    }
    for column in (column for column, cells in columns.items() if not cells):
        raise ValueError(f"Column {column!r} of {sheet.file} has no label for any valid molecule.")
    rows = [row for row in graphs if any(row in cells for cells in columns.values())]
    labels = read_labels(columns, rows, task, classes, decimal, sheet.delimiter)
    if labels.classes and decimal is not None:
        warn_ignored("decimal", "the labels are classes")
    if pattern is not None and not any(graphs[row].node_truth.any() for row in rows):
        raise ValueError(f"`truth_smarts` {truth_smarts!r} matches no molecule of {sheet.file}.")

    kind: MoleculeTask = "regression" if not labels.classes else "multilabel" if len(columns) > 1 else "classification"
    for row, y in zip(rows, labels.values.long() if kind == "classification" else labels.values, strict=True):
        graphs[row].y = (y if len(columns) == 1 else y.unsqueeze(0)).clone()
        graphs[row].name = (name is not None and sheet.rows[row][name]) or f"row {row}"
    invalid = [row for row in sheet.rows if row not in graphs]
    empty = {column: [row for row in graphs if row not in cells] for column, cells in columns.items()}
    table = MoleculeTable([graphs[row] for row in rows], rows, kind, list(columns), labels.classes, invalid, empty)
    if table.notes:
        warn(" ".join([f"{sheet.file}: {len(rows):,} molecules were read.", *table.notes]))
    return table


class MoleculeDataModule(GraphDataModule):
    """A seeded, random 80/10/10 split of the molecules in a CSV file, which ``read_molecules`` reads.

    Args:
        path: The file.
        label_columns: What to predict: one column, or several. It may be left out if the file has no other.
        smiles_column: Its name.
        name_column: The molecules' names, for the report. By default a molecule is named by its row.
        task: ``"classification"`` or ``"regression"``, where the labels do not tell.
        classes: The labels' texts, from class 0 on.
        truth_smarts: The atoms of every match are the true explanation, ``node_truth``.
        decimal: ``"."`` or ``","``, where the numbers do not tell.
        num_graphs: Use at most this many molecules, always the same ones.
        batch_size: The molecules in a batch.
        seed: Decides the split.

    Attributes:
        table: All that was read.
        train: The training graphs, as a list.
        val: The validation graphs.
        test: The test graphs.
    """

    def __init__(
        self,
        path: AnyPath,
        label_columns: list[str] | str | None = None,
        *,
        smiles_column: str = "smiles",
        name_column: str | None = None,
        task: LabelTask | None = None,
        classes: list[str] | None = None,
        truth_smarts: str | None = None,
        decimal: DecimalMark | None = None,
        num_graphs: int | None = None,
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        if num_graphs is not None:
            check_count("num_graphs", num_graphs, 10)
        table = read_molecules(
            path,
            label_columns,
            smiles_column=smiles_column,
            name_column=name_column,
            task=task,
            classes=classes,
            truth_smarts=truth_smarts,
            decimal=decimal,
        )
        if len(table.graphs) < 10:
            raise ValueError(f"A split needs at least ten labelled molecules; {path} has {len(table.graphs)}.")
        super().__init__(fixed_sample(table.graphs, num_graphs), batch_size, seed)
        self.table = table

    @property
    def model_arguments(self) -> dict[str, Any]:
        """Those of ``MoleculeGNN`` that follow from the data. A regression is scaled by its training labels."""
        arguments: dict[str, Any] = {"num_outputs": len(self.table.class_names), "task": self.table.task}
        if self.table.task == "regression":
            y = torch.cat([graph.y.view(1, -1) for graph in self.train]).double()
            mean = y.nanmean(0)
            std = (y - mean).square().nanmean(0).sqrt()
            arguments |= {"target_mean": mean.nan_to_num().tolist(), "target_std": std.where(std > 0, 1).tolist()}
        return arguments
