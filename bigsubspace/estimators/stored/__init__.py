"""Estimators as plain values, for a saved model or a result to keep."""
