"""One module for each command. Only workflows hold a `RoundContext`."""
