"""The scikit-learn estimators: each gathers statistics, then calls `core`."""
