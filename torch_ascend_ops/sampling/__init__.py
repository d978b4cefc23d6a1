"""Sampling as pure functions of a seed. docs/sampling.md defines the results."""
