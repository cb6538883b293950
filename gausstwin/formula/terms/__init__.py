"""The terms of a formula: their levels, grids, hyperparameters and default priors."""
