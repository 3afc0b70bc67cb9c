"""Decoded images into rows of one shape and depth."""
