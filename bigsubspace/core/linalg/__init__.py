"""Eigenproblems and factorizations, which know nothing of classes."""
