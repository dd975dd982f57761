"""Python runs this in each process that a test starts, since this folder is on its ``PYTHONPATH``.

Importing torch, Lightning and PyG makes a great many objects that live to the end. Searching them for garbage, during
the import and again at exit, takes a quarter of a short process's time.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
