"""The three ways from pixels to a subspace, each with its own cost."""
