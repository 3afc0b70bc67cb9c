"""What is done to each image before a subspace sees it."""
