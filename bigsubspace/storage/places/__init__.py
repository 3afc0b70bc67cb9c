"""Paths and URLs: reading and writing bytes on a disk, in a bucket or on the web."""
