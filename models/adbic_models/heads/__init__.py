"""Heads: class statistics, and the last layer that follows from them, in numpy alone."""
