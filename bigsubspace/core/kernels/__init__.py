"""Exact products of integer pixels, on the processor's dot-product instructions."""
