"""Checks on what users pass, and on whether images suit a model."""
