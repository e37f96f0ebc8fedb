"""Reading the data once for all the runs of a sweep."""

from hydra.utils import instantiate
from omegaconf import DictConfig

from smd.experiments.train import ranks
from smd.experiments.train.images import Dataset

_latest: dict[tuple[str, float], Dataset] = {}


def load_data(config: DictConfig, began: float) -> Dataset:
    """Return the data set that the options name, for the sweep or single run that began at that time."""
    key = (repr(config), began)
    if key not in _latest:
        _latest.clear()
        for leading in (True, False):  # the first process downloads while the others wait
            if leading == (ranks.rank() == 0):
                data = instantiate(config)
            ranks.from_first(None)
        if not isinstance(data, Dataset):
            raise TypeError(f"{config._target_} must return what images.from_arrays does.")
        _latest[key] = data
    return _latest[key]
