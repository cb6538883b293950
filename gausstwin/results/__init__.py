"""The result types, with their tables, plots and ArviZ output."""
