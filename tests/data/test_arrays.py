import gzip

import numpy as np
import pytest

import keras_heads as kh

X = np.random.default_rng(0).integers(0, 256, (30, 6, 6), "uint8")
Y = np.arange(30) % 3


def whole(source):
    data = kh.data.load(source, validation_split=0)
    return data.splits["train"].images(), data.splits["train"].labels, data.class_names


@pytest.mark.parametrize("x", [X, X[..., None], X[:, None], X / 255, X.astype("float32"), X.astype("uint16") * 257])
def test_pixels_in_any_range_and_layout(x):
    np.testing.assert_array_equal(whole((x, Y))[0], X[..., None])


@pytest.mark.parametrize(
    ("y", "names"),
    [
        (Y * 4 + 2, ["2", "6", "10"]),
        (np.array(["a", "b", "é"])[Y], ["a", "b", "é"]),
        (np.eye(3)[Y], ["0", "1", "2"]),
        (Y[:, None] - 1.0, ["-1", "0", "1"]),
    ],
)
def test_labels_in_any_form(y, names, tmp_path):
    np.savez(tmp_path / "d.npz", train_images=X, train_labels=y)
    _, labels, found = whole(tmp_path / "d.npz")
    assert (labels.tolist(), found) == (Y.tolist(), names)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X / 127.5 - 1, "y": Y}, "before any normalisation"),
        ({"x": X * np.nan, "y": Y}, "Pixels must be"),
        ({"x": X, "y": Y[1:]}, "29 labels"),
        ({"x": X, "y": Y + 0.5}, "whole numbers"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X, "y": Y, "class_names": ["a", "b"]}, "out of range"),
        ({"pictures": X}, "Received: pictures"),
    ],
)
def test_bad_arrays(arrays, message, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        kh.data.load(tmp_path / "d.npz")


def test_too_many_classes():
    with pytest.raises(ValueError, match="limit is 20,000"):
        kh.data.load((np.zeros((20_001, 1, 1)), np.arange(20_001)))


def test_idx_files(tmp_path):
    for part, rows in (("train", slice(24)), ("t10k", slice(24, None))):
        for name, values in (("images-idx3", X[rows]), ("labels-idx1", Y[rows].astype("uint8"))):
            content = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    test = kh.data.load(tmp_path).splits["test"]
    assert (test.images()[..., 0].tolist(), test.labels.tolist()) == (X[24:].tolist(), Y[24:].tolist())
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(content)[:-9])
    with pytest.raises(ValueError, match="not a whole IDX file"):
        kh.data.load(tmp_path)


def test_fer2013(tmp_path):
    usages = ["Training"] * 2 + ["PublicTest", "PrivateTest"]
    rows = [f"{3 * (i % 2)},{' '.join([str(50 * i)] * 2304)},{usage}" for i, usage in enumerate(usages)]
    (tmp_path / "fer2013.csv").write_text("\n".join(["emotion,pixels,Usage", *rows]))
    data = kh.data.load(tmp_path / "fer2013.csv")
    assert (data.counts, data.image_shape) == ({"train": 2, "validation": 1, "test": 1}, (48, 48, 1))
    assert data.class_names[data.splits["test"].labels[0]] == "happy"
    assert (data.splits["test"].images() == 150).all()


def test_a_real_tfds_data_set_with_an_extra_split(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    from keras_heads.data import splitting

    class TinyHouseNumbers(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = tmp_path

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["low", "high"])}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            counts = {"train": (0, 20), "extra": (20, 50), "test": (50, 56)}
            return {name: self._generate_examples(*ends) for name, ends in counts.items()}

        def _generate_examples(self, start, stop):
            for i in range(start, stop):
                yield i, {"image": np.full((8, 8 + i % 3, 3), i + 150 * (i % 2), "uint8"), "label": i % 2}

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(splitting, "SVHN_VALIDATION", {"train": 2, "extra": 1})
    data = kh.data.load("tfds:tiny_house_numbers", 8)
    assert (data.class_names, data.counts) == (["low", "high"], {"train": 44, "validation": 6, "test": 6})
    assert all(((s.images()[:, 0, 0, 0] >= 150) == s.labels).all() for s in data.splits.values())


def test_subset_keeps_the_classes_in_proportion():
    data = kh.data.load("digits")
    first, second = (data.subset(50, seed).splits["train"] for seed in (0, 1))
    assert set(np.bincount(first.labels)) <= {4, 5, 6}
    assert len(first) == 50
    assert set(first.rows) != set(second.rows)
