"""Models, graphs and slow references that the tests share."""
