"""Where tasks run: threads, clusters, progress and checkpoints."""
