"""From models in any form to their answers for the same items, side by side."""

from ._alignment import Alignment, Outputs
from ._average import Average
from ._checkpoints import Build, Checkpoint, Weights, copy_of
from ._collection import Recorder, Recording, collect
from ._ids import link_nodes
from ._item_attributes import group_of
from ._lineup import MIXED_LABELS, Lineup
from ._matching import Finder, Matching, redrawn
from ._predictor import AnyModel, Device, Predictor, Source, modules_among, opened
from ._reading import Meeting, Raw, Reader, leading_adapter
from ._recorded import RecordedPredictions, adapter_as_fields, id_columns, recorded_adapter
from ._relabelling import Relabelling, warn_if_relabelled
from ._running import Run
from ._served import FirstServings, drawn_among, keys_of, origin_of
from ._stacked import Stacker
from ._tables import Layout, read_predictions, with_tables_read
