"""What a comparison found, in words, tables, figures and one HTML page."""
