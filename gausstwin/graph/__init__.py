"""Analysis of a PyMC model's graph: the proof that it is Gaussian, and its exact posterior.

`model` copies the graph and `distributions` decomposes each density. `degree_analysis` bounds
polynomial degrees by the table in `op_rules`. `extraction` propagates sparse `forms` through the
same Ops to obtain a least-squares system, which `marginalisation` solves. `solve` is `gt.exact`.
"""

from gausstwin.core.errors import NotGaussianError
from gausstwin.graph.posterior import ExactPosterior
from gausstwin.graph.solve import exact

__all__ = ["ExactPosterior", "NotGaussianError", "exact"]
