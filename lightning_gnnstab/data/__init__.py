"""A user's data in any form: a graph, a data set, a loader or a data module."""

from ._columns import (
    Column,
    IdIndex,
    as_array,
    as_written,
    concatenated,
    in_one_kind,
    numbered,
    numbered_in_order,
    read_column,
    repeated_rows,
    repeats_in,
    take,
)
from ._data_modules import (
    SPLIT_SEED,
    Stage,
    held_out_loader,
    held_out_stage,
    is_data_module,
    prepare,
    same_split,
    set_up,
    users_loader,
)
from ._items import Items
from ._loading import batches, dataset_order, has_order
from ._loops import Loaders, Located
from ._samplers import Sampler
from ._texts import Texts
