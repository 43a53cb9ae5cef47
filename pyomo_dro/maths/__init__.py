"""Losses, norms, metrics, samples and oracles, in plain NumPy."""
