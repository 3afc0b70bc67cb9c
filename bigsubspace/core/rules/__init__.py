"""Classification rules, and how each is fitted."""
