"""Labels and other columns, from folders, patterns and tables."""
