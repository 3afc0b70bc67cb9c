"""Writing an output, and replacing one, so that nothing is ever lost."""
