"""Seeded sampling in transformers. It is imported only when one of these runs."""
