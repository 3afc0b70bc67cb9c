from .ingesting import ingest as ingest
from .reading import read_images as read_images
from .writing import write_columns as write_columns
from .writing import write_dataset as write_dataset
