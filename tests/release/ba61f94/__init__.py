"""What release ba61f94 added to 0.1.0. Its names and signatures are in ``release.test_names``."""
