"""Exception classes. Each is picklable, so it propagates out of a worker process."""

from gausstwin.core.arrays import Array


class ImproperError(ValueError):
    """The density is constant along some direction, so it cannot be normalised.

    Attributes
    ----------
    direction : ndarray or None
        A null-space vector of the precision matrix, if the solver found one.
    """

    def __init__(self, message: str, direction: Array | None = None) -> None:
        super().__init__(message)
        self.direction = direction


class IllConditionedError(ValueError):
    """Rounding error would dominate the result."""

    def __init__(
        self,
        message: str = (
            "The kernel matrix is so ill-conditioned, and noise_sd so small, that rounding errors "
            "would dominate the result. Give a noise_sd above 1e-10 of the kernel's amplitude, "
            "use a shorter length_scale, or use fewer inputs"
        ),
    ) -> None:
        super().__init__(message)


class NotGaussianError(ValueError):
    """The posterior could not be proved Gaussian.

    Attributes
    ----------
    variable : str
        The offending variable or Potential.
    to_give : tuple of str
        Variables that would make the model Gaussian if given; empty if none would.
    """

    def __init__(self, message: str, variable: str = "", to_give: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.variable, self.to_give = variable, to_give


class UnsupportedError(Exception):
    """The specialised samplers do not support the model, so `gt.sample` uses `pm.sample`."""


class InputError(ValueError):
    """A defect in the model or in an argument, which falling back to `pm.sample` would not cure."""
