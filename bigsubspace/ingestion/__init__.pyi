from .writing import write_columns as write_columns
from .writing import write_dataset as write_dataset
