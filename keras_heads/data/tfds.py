"""Labelled image sets from TensorFlow Datasets."""

import itertools
from typing import Any

from keras_heads.data.source import SPLIT_NAMES, Source


def read_tfds(name: str) -> Source:
    """Read a data set from TFDS's folder, `TFDS_DATA_DIR`, and download it first if it is not there."""
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name)
        if not builder.is_prepared():
            builder.download_and_prepare()
    except tfds.core.DatasetNotFoundError as error:
        raise ValueError(f"TensorFlow Datasets has no data set {name!r}; check the name in its catalogue.") from error
    except (OSError, tfds.download.DownloadError) as error:
        raise OSError(f"Could not download tfds:{name}; connect to the internet once, or pass a folder.") from error

    def feature(kind: Any, usual: str) -> str:
        keys = [key for key, value in builder.info.features.items() if isinstance(value, kind)]
        if usual not in keys and len(keys) != 1:
            raise ValueError(f"tfds:{name} does not have one {usual} for each example; choose a labelled image set.")
        return usual if usual in keys else keys[0]

    image, label = feature(tfds.features.Image, "image"), feature(tfds.features.ClassLabel, "label")
    names = list(builder.info.features[label].names)
    source, streams = Source([], [], [], names), []
    for split in builder.info.splits:
        role = {**SPLIT_NAMES, "extra": "extra"}.get(split)
        undecoded = builder.as_dataset(split, decoders={image: tfds.decode.SkipDecoding()})
        labels = [int(k) for part in undecoded.map(lambda row: row[label]).batch(4096) for k in part.numpy()]
        if role is None or min(labels, default=-1) < 0:
            source.notes.append(f"The split {split!r} of tfds:{name} was left out: it has no labels or no known role.")
            continue
        source.labels += [names[k] for k in labels]
        source.splits += [role] * len(labels)
        streams.append(builder.as_dataset(split).map(lambda row: row[image]).as_numpy_iterator())
    source.images = itertools.chain(*streams)
    return source
