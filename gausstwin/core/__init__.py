"""Array types, limits, compilation and other utilities that every layer uses."""
