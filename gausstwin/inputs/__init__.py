"""Parsing and validation of users' arguments: containers, labels, dates and grids."""
