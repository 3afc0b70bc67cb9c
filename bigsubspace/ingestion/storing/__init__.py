"""Prepared images into a dataset."""
