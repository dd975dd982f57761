"""An explanation on a molecule's structure, drawn by RDKit."""

import base64
from importlib.util import find_spec
from typing import Any

from matplotlib.colors import to_rgb

from .._chemistry import parse_smiles
from .._plots import ACCENT, TRUTH
from ..explanation import Drawing

_SIZE = (260, 220)
_FAINT, _STRONGEST = 0.05, 0.75


def molecule_of(drawing: Drawing) -> Any:
    """``None`` without RDKit, or unless the nodes and edges are the molecule's atoms, in their order, and bonds."""
    if drawing.smiles is None or not find_spec("rdkit") or (molecule := parse_smiles(drawing.smiles.strip())) is None:
        return None
    bonds = {frozenset((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx())) for bond in molecule.GetBonds()}
    edges = {frozenset(ends) for ends in drawing.edges.t().tolist() if ends[0] != ends[1]}
    return molecule if (molecule.GetNumAtoms(), bonds) == (drawing.num_nodes, edges) else None


def _tint(colour: str, strength: float) -> tuple[float, ...]:
    return tuple(1 - strength * (1 - part) for part in to_rgb(colour))


def structure(drawing: Drawing) -> str | None:
    """An SVG in a data URL. Atoms are shaded by importance, and the truth lies in blue along the bonds."""
    if (molecule := molecule_of(drawing)) is None:
        return None
    from rdkit.Chem.Draw import rdMolDraw2D

    shades = [] if drawing.shades is None else drawing.shades.tolist()
    atoms = {atom: [_tint(ACCENT, _STRONGEST * shade)] for atom, shade in enumerate(shades) if shade >= _FAINT}
    truth = drawing.truth if drawing.true_nodes is None else drawing.true_nodes[drawing.edges].all(0)
    bonds: dict[int, list[tuple[float, ...]]] = {}
    for flags, colour in ((truth, _tint(TRUTH, 1)), (drawing.explained, _tint(ACCENT, _STRONGEST))):
        for ends in () if flags is None else drawing.edges[:, flags].t().tolist():
            if ends[0] != ends[1]:
                bonds.setdefault(molecule.GetBondBetweenAtoms(*ends).GetIdx(), []).append(colour)
    drawer: Any = rdMolDraw2D.MolDraw2DSVG(*_SIZE)
    options = drawer.drawOptions()
    options.useBWAtomPalette()
    options.atomHighlightsAreCircles, options.highlightRadius, options.fixedBondLength = True, 0.4, 30
    drawer.DrawMoleculeWithHighlights(molecule, "", atoms, bonds, {}, {})
    drawer.FinishDrawing()
    return "data:image/svg+xml;base64," + base64.b64encode(drawer.GetDrawingText().encode()).decode()
