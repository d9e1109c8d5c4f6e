from . import baselines as baselines
from . import metrics as metrics
from .data.bags import Bags as Bags
from .data.labels import Labels as Labels
from .errors import ClusterError as ClusterError
from .errors import DaskMIMLError as DaskMIMLError
from .errors import InputError as InputError
from .errors import StoreError as StoreError
from .estimators.auto import AutoMIML as AutoMIML
from .estimators.markov import MarkovMIML as MarkovMIML
from .estimators.mupnd import MuPND as MuPND
from .formats.annotating import annotate as annotate
from .formats.export import export as export
from .formats.reading import ingest as ingest
from .formats.reading import read as read
from .graph.neighbors import nearest_neighbors as nearest_neighbors
from .scoring.folds import stratified_folds as stratified_folds
from .storage.scratch import scratch as scratch
from .workflows.cross_validation import compare as compare
from .workflows.cross_validation import evaluate as evaluate
from .workflows.frames import results_frame as results_frame
from .workflows.learning import learning_curve as learning_curve
from .workflows.listing import write_results as write_results
from .workflows.loading import load as load
from .workflows.sheets import write_sheet as write_sheet

__version__: str
