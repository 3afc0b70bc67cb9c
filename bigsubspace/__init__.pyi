from . import errors as errors
from .ingestion.writing import write_dataset as write_dataset
from .storage.dataset import open_dataset as open_dataset

__version__: str
