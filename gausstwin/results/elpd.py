"""Exact leave-one-out scores as ArviZ's own type. Separate, since ArviZ is slow to import."""

from arviz_stats.utils import ELPDDataLOO


class ExactLOO(ELPDDataLOO):  # type: ignore[misc]
    """Leave-one-out scores that need no draws, and so have no Pareto diagnostics."""

    def _header(self) -> str:
        return f"Computed exactly, leaving out each of {self.n_data_points:,} observations."

    def _table(self) -> str:
        return f"elpd_loo = {self.elpd:.2f}, with standard error {self.se:.2f}"
