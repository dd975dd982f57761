"""Tables as people and spreadsheets save them."""

from ._labels import DecimalMark, LabelTask, is_missing, negative_first, read_labels
from ._sheet import Sheet, folded, listed_rows, read_sheet
from ._table import FORMULA_STARTS, Table, is_table
