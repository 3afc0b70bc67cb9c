"""From a rule's scores for the classes to answers that are ranked, calibrated and constrained."""
