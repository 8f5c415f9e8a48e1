from . import datasets as datasets
from .errors import ConvergenceError as ConvergenceError
from .errors import InputError as InputError
from .errors import StoreError as StoreError
