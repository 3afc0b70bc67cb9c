"""Which images test and which train: folds, copies, and the units of evidence."""
