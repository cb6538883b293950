"""The packaged data sets. data/README.md credits them."""

from importlib.resources import files

import pandas as pd

DATASET_NAMES = "co2", "grunfeld", "longley", "nc_sids", "nc_sids_edges", "nile", "tokyo"


def load_dataset(name: str) -> pd.DataFrame:
    """A new copy of a table that is installed with the package.

    | `name` | rows | columns |
    |---|---|---|
    | `"co2"` | weeks at Mauna Loa, 1958–2001 | `date`, `co2` in ppm |
    | `"grunfeld"` | 11 US firms, 1935–1954 | `invest`, `value`, `capital`, `firm`, `year` |
    | `"longley"` | the US economy, 1947–1962 | `employed` and six predictors |
    | `"nc_sids"` | North Carolina, 1974–78 | `county`, `births`, `deaths`, `lon`, `lat` |
    | `"nc_sids_edges"` | pairs of adjacent counties | `county`, `neighbour` |
    | `"nile"` | the Nile's flow, 1871–1970 | `year`, `volume` |
    | `"tokyo"` | calendar days, 1983–84 | `day`, `years`, and the `rainy` ones among those |

    Examples
    --------
    >>> load_dataset("nile").shape
    (100, 2)
    """
    if not isinstance(name, str) or name not in DATASET_NAMES:
        raise ValueError(f"name is {name!r}; the packaged data sets are {list(DATASET_NAMES)}")
    with (files(__package__) / "data" / f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file, parse_dates=["date"] if name == "co2" else False)
