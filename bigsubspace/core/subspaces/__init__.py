"""Subspace methods, and the maps in and out of a subspace."""
