"""The dataset, model and result formats, and the readers of images and tables."""
