"""The warnings about options that have no effect."""

import re
import warnings
from contextlib import contextmanager


@contextmanager
def ignored_options():
    """Yields a list, which after the block holds the name from each such warning."""
    names = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield names
    names += [found[1] for each in caught if (found := re.match("`(.+?)` is ignored: ", str(each.message)))]


@contextmanager
def nothing_ignored():
    with ignored_options() as names:
        yield
    assert not names
