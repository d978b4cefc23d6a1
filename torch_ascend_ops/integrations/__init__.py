"""Other libraries' random numbers, served by the public functions."""
