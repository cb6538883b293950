"""The catalogue's cases, by topic."""
