"""The closed form of `additive`: a block prior, its marginal likelihood, and its estimates."""
