"""A small table of molecules. Those with a benzene ring are active."""

from pathlib import Path

CHAINS = ["CCO", "CC(=O)O", "CCN", "CCCl", "C1CCCCC1", "CC(C)CO", "CCOCC", "CC#N", "NCCO", "CC(N)=O"]
RINGS = [f"{chain}c1ccccc1" for chain in ("C", "O", "N", "Cl", "CC", "OC", "CO", "NC(=O)", "FC(F)(F)", "OC(=O)")]
SMILES = [smiles for pair in zip(CHAINS, RINGS, strict=True) for smiles in pair]


def write_csv(*lines, path="molecules.csv"):
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def assay_csv(name="mol {}"):
    """Row 4 has an invalid SMILES, and row 7 no label at all."""
    rows = [
        f"{name.format(i)},{smiles},{'active' if i % 2 else 'inactive'},{'' if i == 2 else int('O' in smiles)},"
        f"{i % 2},{len(smiles) / 4 + 0.1}"
        for i, smiles in enumerate(SMILES)
    ]
    rows.insert(2, "broken,C1CC,active,1,1,0.5")
    rows.insert(5, "untested,CCC,,,,")
    return write_csv("Name,SMILES,Activity,oxygen,ring,logS", *rows)
