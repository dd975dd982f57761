"""What release 0.1.0 promised: its names, signatures, options, log keys, seeded values and pickles.

The JSON files in ``recorded/`` and ``stored/v1/objects.pt`` were written once, by that release (commit e21cc8e), and
are never regenerated. A failure here means that a user's code or numbers would change: mend the package, not the
record. A later release may add names, fields, keys and optional parameters.

These tests use public names alone, and share nothing with the other tests.
"""
