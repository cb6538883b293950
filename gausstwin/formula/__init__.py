"""The arguments of `additive`: a formula and a table, parsed into terms that both twins share."""
