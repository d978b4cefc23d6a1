"""What every layer uses: arguments, keys, places in a tensor, and torch itself."""
