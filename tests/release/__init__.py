"""What each release promised: its names, signatures, options, log keys, seeded values and pickles.

The tests here pin release 0.1.0 (commit e21cc8e), and those in ``ba61f94/`` pin what that commit added. The JSON files
in ``recorded/``, and the files in ``tests/stored``, were written once by the release that they pin, and are never
regenerated. A failure here means that a user's code or numbers would change: mend the package, not the record. A later
release may add names, fields, keys and optional parameters.

These tests use public names alone, and share nothing with the other tests.
"""
