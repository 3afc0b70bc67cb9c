"""The user's arrays as rows in partitions, and the passes over them."""
