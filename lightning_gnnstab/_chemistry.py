"""RDKit, which is imported only when a molecule is read or drawn."""

from types import ModuleType
from typing import Any


def rdkit_chem() -> ModuleType:
    try:
        from rdkit import Chem
    except ImportError as error:
        raise ImportError("Molecules need RDKit. Install it with `pip install 'lightning_gnnstab[chem]'`.") from error
    return Chem


def parse_smiles(smiles: str) -> Any:
    """The molecule, or ``None``. By default RDKit would read ``CC O`` as ethane with the name O."""
    chem = rdkit_chem()
    from rdkit.rdBase import BlockLogs

    settings = chem.SmilesParserParams()
    settings.parseName = False
    with BlockLogs():
        molecule = chem.MolFromSmiles(smiles, settings) if smiles.isascii() and smiles.isprintable() else None
    return molecule if molecule is not None and molecule.GetNumAtoms() else None
