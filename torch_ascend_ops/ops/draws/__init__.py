"""The ops that draw numbers from a seed."""
