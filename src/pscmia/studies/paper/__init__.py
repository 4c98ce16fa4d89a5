"""The studies that reproduce the paper's tables and figures, a module each."""

from pscmia.studies.paper._correct_only import CorrectOnly as CorrectOnly
from pscmia.studies.paper._main import Main as Main
from pscmia.studies.paper._no_argmax import NoArgmax as NoArgmax
from pscmia.studies.paper._noise import Noise as Noise
from pscmia.studies.paper._probes import Probes as Probes
from pscmia.studies.paper._regions import Regions as Regions
from pscmia.studies.paper._train_size import TrainSize as TrainSize
from pscmia.studies.paper._transfer import Transfer as Transfer
