"""Folds, comparisons, leave-one-out and diagnostics."""
