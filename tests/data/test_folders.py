import shutil
import unicodedata

import numpy as np
import pytest
from helpers import photo_folder, picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_heads as kh
from keras_heads.data import images, store
from keras_heads.data.splitting import hold_out

ROWS, COLUMNS = np.indices((24, 24))
PICTURE = Image.fromarray(np.stack([ROWS * 10, COLUMNS * 10, 200 - ROWS * 4], -1).astype("uint8"))


def read(path):
    [result] = kh.data.read_images([path], (24, 24, 3))
    return result


def named(data):
    """Each file's split and class."""
    return {
        name: (split_name, data.class_names[label])
        for split_name, split in data.splits.items()
        for name, label in zip(split.names, split.labels, strict=True)
    }


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        ("a.JPG", "JPEG", "RGB"),
        ("a.jfif", "JPEG", "CMYK"),
        ("png.jpg", "PNG", "RGBA"),
        ("a.png", "PNG", "P"),
        ("a.jpeg", "JPEG", "L"),
        ("a.png", "PNG", "LA"),
        ("a.webp", "WEBP", "RGB"),
        ("a.tif", "TIFF", "CMYK"),
        ("a.bmp", "BMP", "RGB"),
        ("a.gif", "GIF", "P"),
        ("no-ending", "JPEG", "RGB"),
    ],
)
def test_formats_and_modes(name, kind, mode, tmp_path):
    image = PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)
    image.save(photo_folder(tmp_path, count=2) / "cat" / name, kind)
    assert str(tmp_path / "cat" / name) in named(kh.data.load(tmp_path))
    assert np.abs(read(tmp_path / "cat" / name) - np.asarray(image.convert("RGB"), float)).mean() < 4


def test_orientation_depth_and_transparency(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90).save(tmp_path / "turned.jpg", exif=exif, quality=95)
    assert np.abs(read(tmp_path / "turned.jpg") - np.asarray(PICTURE, float)).mean() < 3
    Image.fromarray((ROWS * 10 * 257).astype("uint16")).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(read(tmp_path / "deep.png")[..., 1], ROWS * 10)
    Image.new("RGBA", (5, 5)).save(tmp_path / "clear.png")
    assert (read(tmp_path / "clear.png") == 255).all()


def test_litter_wrappers_subfolders_and_broken_files(tmp_path):
    names = ["Ärmel lang", "猫"]
    root = photo_folder(tmp_path / "download" / "photos", names)
    photo_folder(tmp_path / "__MACOSX", names)
    for litter in (".ipynb_checkpoints", "@eaDir", "猫/@eaDir", "猫/.thumbs", "猫/2024/june"):
        (root / litter).mkdir(parents=True)
        picture(1, 99).save(root / litter / "x.png")
    (root / "empty").mkdir()
    (root / "猫" / "loop").symlink_to(root)
    for name in ("Thumbs.db", "._1.png", "notes.txt"):
        (root / "猫" / name).write_text("not an image")
    (root / "猫" / "nothing.jpg").touch()
    picture(1, 98, (200, 200)).save(root / "猫" / "cut.jpg")
    (root / "猫" / "cut.jpg").write_bytes((root / "猫" / "cut.jpg").read_bytes()[:2000])
    data = kh.data.load(tmp_path, 16)
    assert data.class_names == names
    assert data.counts == {"train": 17, "validation": 4}
    [cut, nothing] = data.skipped
    assert (cut["path"], nothing["reason"]) == (str(root / "猫" / "cut.jpg"), "the file is empty")
    assert "truncated" in cut["reason"]
    assert data.notes == [f"{root / 'empty'} has no images, so it is not a class there."]


def test_given_splits_shift_no_label(tmp_path):
    photo_folder(tmp_path / "Train", ["ant", "bée", "cow"])
    photo_folder(tmp_path / "VALID", ["ant", unicodedata.normalize("NFD", "bée"), "cow"], 2, first=10)
    photo_folder(tmp_path / "test" / "test", ["ant", "bée", "cow"], 1, first=20)
    shutil.rmtree(tmp_path / "VALID" / "ant")
    data = kh.data.load(tmp_path)
    assert data.counts == {"train": 30, "validation": 4, "test": 3}
    [(x, y)] = data.validation
    assert y.numpy().tolist() == [1, 1, 2, 2] == x.numpy().mean((1, 2)).argmax(1).tolist()
    photo_folder(tmp_path / "VALID", ["yak"], 1)
    with pytest.raises(ValueError, match="'yak' is in the validation split only"):
        kh.data.load(tmp_path)


def test_train_can_be_a_class(tmp_path):
    assert kh.data.load(photo_folder(tmp_path, ["bus", "test", "train"])).class_names == ["bus", "test", "train"]


def test_copies_stay_on_one_side_and_small_classes_on_both(tmp_path):
    photo_folder(photo_folder(tmp_path, ["a", "b", "c"], 2), ["a", "b"], 20)
    for path in list((tmp_path / "a").iterdir()):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    data = kh.data.load(tmp_path)
    train, validation = ({image.tobytes() for image in split.images()} for split in data.splits.values())
    assert not train & validation
    assert np.bincount(data.splits["validation"].labels).tolist() == [8, 4, 1]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1, max_size=60), st.integers(0, 9))
def test_any_split_keeps_each_class_and_separates_no_copies(items, seed):
    labels, digests = np.array([k for k, _ in items]), [bytes([d]) for _, d in items]
    held = hold_out(labels, digests, np.full(4, 3), seed)
    assert set(labels[~held]) == set(labels)
    assert not {d for d, h in zip(digests, held, strict=True) if h} & {
        d for d, h in zip(digests, held, strict=True) if not h
    }


def test_one_class_and_no_images(tmp_path):
    with pytest.raises(ValueError, match="no images"):
        kh.data.load(tmp_path)
    with pytest.raises(ValueError, match="at least two classes"):
        kh.data.load(photo_folder(tmp_path, ["cat"]))
    with pytest.raises(ValueError, match="one class"):
        kh.data.load(tmp_path / "cat")


def test_the_limit_on_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 500)
    PICTURE.save(tmp_path / "a.png")
    assert "million pixels" in read(tmp_path / "a.png")


def test_data_beyond_the_memory_budget_is_the_same(tmp_path, monkeypatch):
    in_memory = kh.data.load(photo_folder(tmp_path))
    monkeypatch.setattr(store, "MEMORY_BUDGET", 1000)
    on_disk = kh.data.load(tmp_path, batch_size=64)
    assert not isinstance(on_disk.splits["train"].store, np.ndarray)
    assert on_disk.fingerprint == in_memory.fingerprint
    passes = [next(iter(on_disk.train)) for _ in range(2)]
    assert all((x.numpy().mean((1, 2)).argmax(1) == y).numpy().all() for x, y in passes)
    assert passes[0][1].numpy().tolist() != passes[1][1].numpy().tolist()


TABLES = {
    "plain": "path,label\n{0},cat\n{1},cat\n{2},dog\n{3},dog\n",
    "spreadsheet": "\ufeffMy photos;;\r\n;;\r\nLabel ;Notes;File Name\r\n"
    "cat;a, b;{0}\r\n;;\r\ncat;;{1}\r\ndog;;{2}\r\n dog;;{3}",
    "no header": '"{0}"\tcat\n{1}\tcat\n{2}\tdog\n{3}\tdog\n',
}


@pytest.mark.parametrize("form", TABLES)
def test_a_csv_as_spreadsheets_save_it(form, tmp_path):
    expected = kh.data.load(photo_folder(tmp_path, ["cat", "dog"], 2))
    text = TABLES[form].format("cat/0.png", "cat\\1.png", tmp_path / "dog/0.png", ".\\dog\\1.png")
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert named(kh.data.load(tmp_path / "list.csv")) == named(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na.png,Ärmel".encode("cp1252"), "CSV UTF-8"),
        (b"a,b\n1,2", '"path" and "label"'),
        (b"path,label\na.png,Cat\nb.png,cat", "'Cat' and 'cat'"),
        ("path,label\na.png,ｃａｔ.\nb.png,cat".encode(), "and 'cat'"),
        (b"path,label\na.png,\x1b[32mcat", "control character"),
        (b"path,label\na,1.png,cat", "Line 2"),
        (b"path,label,split\na.png,cat,later", "'later'"),
        (b"path,label\na.png,cat\nb.png,dog", "a.png: there is no such file"),
    ],
)
def test_a_csv_that_is_ambiguous_names_the_cause(content, message, tmp_path):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        kh.data.load(tmp_path / "list.csv")
