"""The ops that choose tokens."""
