from . import errors as errors
from .engine.plans import Plan as Plan
from .engine.runtime.checkpoints import checkpoint as checkpoint
from .estimators.classifiers import GaussianML as GaussianML
from .estimators.classifiers import KNeighbors as KNeighbors
from .estimators.classifiers import NearestCentroid as NearestCentroid
from .estimators.lda import LDA as LDA
from .estimators.pairing import SubspaceClassifier as SubspaceClassifier
from .estimators.pca import PCA as PCA
from .estimators.power import YeoJohnson as YeoJohnson
from .estimators.saving import load as load
from .evaluation.comparison import compare as compare
from .evaluation.comparison import plan as plan
from .evaluation.diagnostics import normality as normality
from .evaluation.queries import accuracy_table as accuracy_table
from .evaluation.queries import best_points as best_points
from .evaluation.queries import confusion_matrix as confusion_matrix
from .evaluation.queries import mcnemar as mcnemar
from .evaluation.queries import open_result as open_result
from .evaluation.queries import save_result as save_result
from .ingestion.ingesting import ingest as ingest
from .ingestion.writing import write_dataset as write_dataset
from .reporting import plot as plot
from .reporting.page import report as report
from .reporting.summary import summary as summary
from .storage.dataset import open_dataset as open_dataset

__version__: str
