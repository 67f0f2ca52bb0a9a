"""A dataset is all that training knows of a kind of data. Importing this package loads no torch."""

from collections.abc import Sequence

from overnight.config import DataSettings
from overnight.data.cache import TokenCache
from overnight.data.cache.document_types import document_type
from overnight.data.loader.mixing import Stream, WeightedCache, mix
from overnight.training.datasets.conversations import ConversationDataset
from overnight.training.datasets.dataset import Dataset
from overnight.training.datasets.preferences import PreferenceDataset
from overnight.training.datasets.text import TextDataset

DATASETS: list[type[Dataset]] = [TextDataset, ConversationDataset, PreferenceDataset]


def dataset_class(data: DataSettings) -> type[Dataset]:
    return next(each for each in DATASETS if each.documents is document_type(data))


def open_dataset(cache: TokenCache) -> Dataset:
    return dataset_class(cache.settings)(cache)


def mixed_stream(sources: Sequence[WeightedCache], context: int, seed: int) -> Stream:
    return mix([open_dataset(each.cache).stream(context, seed) for each in sources], sources)
