"""Composes a sweep, starts its ranks, and turns what they wrote into results."""
