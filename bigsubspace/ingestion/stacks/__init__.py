"""Arrays that hold many images."""
