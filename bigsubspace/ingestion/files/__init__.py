"""Folders, archives and single files: listing them and opening them."""
