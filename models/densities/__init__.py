"""What the PyMC models share: priors, hyperpriors and likelihoods, each written once.

Everything here is computed from the arguments. Nothing imports a closed form or a solver, so a
defect in `analytic` cannot reach a log density.
"""
