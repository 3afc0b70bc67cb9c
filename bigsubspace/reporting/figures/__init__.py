"""What each figure shows, as plain arrays. `plot` and `page` each draw them in their own way."""
