"""Arrays that other software wrote, read with the checks that their format allows."""
