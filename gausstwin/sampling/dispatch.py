"""`gt.sample`: its arguments, the choice of a method, and the fallback to `pm.sample`."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits

from gausstwin.core.arrays import Seed
from gausstwin.core.errors import ImproperError, InputError, NotGaussianError, UnsupportedError
from gausstwin.core.progress import print_status
from gausstwin.graph.export import OutputPlan
from gausstwin.graph.model import ModelGraph
from gausstwin.inputs import validation
from gausstwin.sampling import bambi_models
from gausstwin.sampling.convergence import warn_unless_converged
from gausstwin.sampling.initial_points import InitialValues, compute_initial_values, parse_initvals
from gausstwin.sampling.methods import SamplingJob
from gausstwin.sampling.partition import choose_partition
from gausstwin.sampling.preprocessing import check_icar_scales, find_deferred_variables
from gausstwin.sampling.workers import WorkerPool

if TYPE_CHECKING:
    from xarray import DataTree


def sample(
    model: pm.Model | None = None,
    draws: int = 1000,
    chains: int = 4,
    random_seed: Seed = None,
    *,
    tune: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
    var_names: Sequence[str] | None = None,
    initvals: InitialValues = None,
    idata_kwargs: Mapping[str, Any] | None = None,
    compute_convergence_checks: bool = True,
    progressbar: bool = True,
    quiet: bool = False,
) -> DataTree:
    """Draw from a PyMC model's posterior, by the fastest route that is correct.

    The model's graph is searched for variables x that are Gaussian given the others, θ.

    1. ``exact``: there is no θ, and the draws are independent.
    2. ``collapsed``: MCMC on p(θ | y) = ∫ p(θ, x | y) dx, then an exact x for each θ.
    3. ``whitened``: the likelihood is not Gaussian. NUTS moves in θ and z, where
       x = m(θ) + S(θ)z comes from a Laplace fit. The fit changes variables, not the posterior.
    4. ``pymc``: anything else goes to `pm.sample`.

    Routes 1 to 3 compile nothing for the model, and first compare their log density with PyMC's
    own; on a mismatch, route 4 is taken. In routes 2 and 3 a step costs one sparse factorisation:
    O(n) for a curve of n nodes, and O(n³) for a dense process.

    Parameters
    ----------
    model : pm.Model or bambi.Model, optional
        By default the model of the enclosing `with` block. It is not changed, except that a Bambi
        model is built. Its draws are then those of its own `fit`, ready for its `predict`.
    draws, chains : int
        How many draws to keep from each of how many chains.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same draws, on any number of cores.
    tune, target_accept : optional
        The warm-up steps and the acceptance rate of NUTS, on the routes that use it. On routes 2
        and 3 the rate is 0.85 by default, and is raised if the chains diverge.
    cores : int, optional
        How many to use; by default all that the process may use.
    var_names : sequence of str, optional
        The free variables and Deterministics to store; by default all.
    initvals : dict, or list of one dict per chain, optional
        Initial values by variable name. They are added to the starts of the search for modes.
    idata_kwargs : dict, optional
        ``{"log_likelihood": True}`` stores the pointwise log likelihood, for `az.loo`. A list of
        observed variables may stand in place of True.
    compute_convergence_checks : bool
        Whether to warn of divergences, and of chains that disagree.
    progressbar : bool
        Whether to show progress, in a terminal or a notebook.
    quiet : bool
        Whether to hide the progress and the line that names the route.

    Returns
    -------
    xarray.DataTree
        As from `pm.sample`. `posterior.attrs["route"]` names the route.

    Raises
    ------
    ValueError
        Before any sampling, if the posterior is found improper, or if a requested variable cannot
        be stored.

    Warns
    -----
    RuntimeWarning
        If the chains disagree or diverge.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu, sigma = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma")
    ...     y = pm.Normal("y", mu, sigma, observed=[1.0, 3.0, 2.0, 2.5, 1.5])
    >>> posterior = sample(model, random_seed=1, quiet=True).posterior
    >>> posterior.attrs["route"], round(float(posterior["mu"].mean()), 1)
    ('collapsed', 2.0)
    """
    start_time = perf_counter()
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    bambi_model = model if bambi_models.is_bambi_model(model) else None
    model = bambi_models.get_pymc_model(bambi_model) if bambi_model else model
    if not isinstance(model, pm.Model):
        raise ValueError(f"model must be a pm.Model or a bambi.Model, not {type(model).__name__}")
    if not model.free_RVs:
        raise ValueError("model has no free variable to sample; add one that is not observed")
    draws, chains = (
        validation.parse_integer("draws", draws, 1),
        validation.parse_integer("chains", chains, 1),
    )
    cores = (
        os.process_cpu_count() or 1
        if cores is None
        else validation.parse_integer("cores", cores, 1)
    )
    options: dict[str, Any] = (
        {} if tune is None else {"tune": validation.parse_integer("tune", tune, 1)}
    )
    if target_accept is not None:
        options["target_accept"] = validation.parse_probability("target_accept", target_accept)
    names = _parse_names("var_names", var_names, [*model.free_RVs, *model.deterministics])
    requested = None if var_names is None else names
    if bambi_model:  # its intercept is computed from the other coefficients
        names = tuple(
            dict.fromkeys([*bambi_models.list_stored_names(bambi_model), *(requested or ())])
        )
    likelihood_names = _parse_log_likelihood(model, idata_kwargs)
    overrides = parse_initvals(model, initvals, chains)
    check_icar_scales(model)
    rng = np.random.default_rng(random_seed)

    def announce(method: str) -> None:
        if not quiet:
            print_status(f"gt.sample: {method}.")

    def build_job() -> SamplingJob:
        graph = ModelGraph(model, find_deferred_variables(model))
        outputs = OutputPlan(graph, names, likelihood_names, chains * draws)
        partition = choose_partition(model, graph)
        # The model's own initial point is always among the starts, after the user's.
        initial_values = [
            compute_initial_values(partition, x) for x in overrides + [{}] * any(overrides)
        ]
        workers = WorkerPool(cores, progressbar and not quiet)
        return SamplingJob(
            partition, outputs, initial_values, draws, chains, options, workers, rng, announce
        )

    try:
        route, trace = _run_job(build_job, compute_convergence_checks)
    except ImproperError, InputError, Warning:
        raise
    except (NotGaussianError, UnsupportedError) as error:
        route, reason = "pymc", str(error)
    except Exception as error:
        route, reason = "pymc", f"gausstwin failed on this model ({type(error).__name__}: {error})"
    if route == "pymc":
        announce(f"pm.sample, since {reason}")
        options |= {"progressbar": progressbar, "quiet": quiet, "initvals": initvals}
        options |= {"compute_convergence_checks": compute_convergence_checks}
        trace = _sample_with_pymc(
            model, draws, chains, cores, rng, names, likelihood_names, options
        )
    trace.posterior.attrs |= {"route": route, "sampling_time": perf_counter() - start_time}
    return bambi_models.convert_draws(bambi_model, trace, requested) if bambi_model else trace


def _run_job(
    build_job: Callable[[], SamplingJob], checks_convergence: bool
) -> tuple[str, DataTree]:
    # Threads of BLAS would compete with ours, and make the rounding depend on the core count.
    with threadpool_limits(1), np.errstate(all="ignore"):
        job = build_job()
        if job.partition.non_gaussian_terms:
            route, (values, statistics) = "whitened", job.sample_whitened()
        elif job.partition.hyperparameters:
            route, (values, statistics) = "collapsed", job.sample_collapsed()
        else:
            route, (values, statistics) = "exact", job.sample_exact()
        if checks_convergence and route != "exact":
            warn_unless_converged(job.partition, values, statistics["diverging"])
        return route, job.outputs.build_datatree(values, statistics, job.rng)


def _sample_with_pymc(
    model: pm.Model,
    draws: int,
    chains: int,
    cores: int,
    rng: np.random.Generator,
    names: Sequence[str],
    likelihood_names: Sequence[str],
    options: dict[str, Any],
) -> DataTree:
    # Any start method but fork runs the user's script again, unless it has a __main__ guard.
    can_fork = sys.platform == "linux"
    uses_threads = not model.discrete_value_vars and not isinstance(options["initvals"], Sequence)
    options = options | ({"mp_ctx": "fork"} if can_fork else {})
    options["cores"] = min(cores, chains) if can_fork or uses_threads else 1
    stored = {*names, *(rv.name for rv in model.free_RVs if likelihood_names)}
    if len(stored) < len(model.free_RVs) + len(model.deterministics):
        options["var_names"] = sorted(stored)
    trace: DataTree = pm.sample(draws, chains=chains, random_seed=rng, model=model, **options)
    if likelihood_names:
        pm.compute_log_likelihood(trace, var_names=likelihood_names, model=model, progressbar=False)
        trace["posterior"] = trace["posterior"].to_dataset()[list(names)]
    return trace


def _parse_names(argument: str, names: Any, variables: Sequence[Any]) -> tuple[str, ...]:
    """The requested variables' names, in the model's order; all of them for None."""
    available = tuple(x.name for x in variables)
    if names is None:
        return available
    names = [names] if isinstance(names, str) else [getattr(x, "name", x) for x in names]
    if not names or not set(names) <= set(available):
        raise ValueError(f"{argument} is {names}; give one or more of {list(available)}")
    return tuple(name for name in available if name in names)


def _parse_log_likelihood(
    model: pm.Model, idata_kwargs: Mapping[str, Any] | None
) -> tuple[str, ...]:
    options = {} if idata_kwargs is None else idata_kwargs
    if not isinstance(options, Mapping) or set(options) - {"log_likelihood"}:
        raise ValueError(
            f"idata_kwargs is {options!r}; the only option is {{'log_likelihood': True}}"
        )
    if not (requested := options.get("log_likelihood")):
        return ()
    names = None if requested is True else requested
    return _parse_names("idata_kwargs['log_likelihood']", names, model.observed_RVs)
