"""A CSV of paths and labels, as spreadsheets save it; and FER2013's CSV of pixels."""

import csv
import io
import re
import unicodedata
from pathlib import Path

import numpy as np

from keras_heads.data.arrays import to_pixels
from keras_heads.data.folders import SUFFIXES
from keras_heads.data.source import SPLIT_NAMES, Source

COLUMNS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "imagename", "image", "img", "photo"),
    "label": ("label", "labels", "classname", "class", "category", "target", "emotion"),
    "split": ("split", "set", "subset", "usage"),
    "pixels": ("pixels",),
}
FER_CLASSES = ["angry", "disgust", "fear", "happy", "sad", "surprise", "neutral"]
FER_SPLITS = {"publictest": "validation", "privatetest": "test"}
HEADER_ROWS = 20  # how far down the header may be

type Row = dict[str, str]


def read_table(path: Path) -> Source:
    """Return the images that a CSV lists. Relative paths start at the CSV's folder."""
    rows = _rows(path)
    if not rows:
        raise ValueError(f"{path} has a header but no rows; list one image in each row.")
    splits = [_split(path, row) for row in rows]
    if "pixels" in rows[0]:
        return _fer2013(path, rows, splits)
    files: list[Path] = []
    source = Source(files, [], [])
    for row, split in zip(rows, splits, strict=True):
        file = path.parent / row["path"].replace("\\", "/")
        if not row["path"]:
            source.skipped.append({"path": f"{path}, line {row['line']}", "reason": "the row has no path"})
        elif not row["label"]:
            source.skipped.append({"path": str(file), "reason": "it has no label"})
        else:
            files.append(file)
            source.labels.append(row["label"])
            source.splits.append(split)
    _check_spellings(path, source.labels)
    return source


def _check_spellings(path: Path, labels: list[str]) -> None:
    """Refuse labels that may be one class typed in two ways."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(unicodedata.normalize("NFC", label) for label in labels):
        if any(unicodedata.category(character) == "Cc" for character in label):
            raise ValueError(f"{path} has the label {label!r}, with a control character in it; remove that.")
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if len(plain) > 1 and spellings.setdefault(plain, label) != label:  # "a" and "A" are letters to tell apart
            raise ValueError(
                f"{path} has the labels {spellings[plain]!r} and {label!r}; "
                "spell them alike if they are one class, or rename one."
            )


def _rows(path: Path) -> list[Row]:
    try:
        text = path.read_text("utf-8-sig").replace("\0", "")
    except UnicodeDecodeError as error:
        raise ValueError(f'{path} is not UTF-8 text; save it as "CSV UTF-8".') from error
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise ValueError(
                f"{path} cannot be read near line {reader.line_num}; check its quotation marks."
            ) from error
        for i, (_, header) in enumerate(lines[:HEADER_ROWS]):
            columns = _columns(path, header)
            if "label" in columns and columns.keys() & {"path", "pixels"}:
                return [
                    _row(path, line, cells, columns, len(header)) for line, cells in lines[i + 1 :] if cells != header
                ]
        if lines and all(len(cells) == 2 and Path(cells[0]).suffix.lower() in SUFFIXES for _, cells in lines):
            return [_row(path, line, cells, {"path": 0, "label": 1}, 2) for line, cells in lines]
    raise ValueError(f'{path} needs a header with the columns "path" and "label", in UTF-8; add or rename them.')


def _columns(path: Path, header: list[str]) -> dict[str, int]:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    columns = {}
    for role, spellings in COLUMNS.items():
        name = next((spelling for spelling in spellings if spelling in names), None)
        if name is not None:
            if names.count(name) > 1:
                raise ValueError(f"{path} has two columns called {name!r}; remove one.")
            columns[role] = names.index(name)
    return columns


def _row(path: Path, line: int, cells: list[str], columns: dict[str, int], width: int) -> Row:
    if any(cells[width:]) or any("\n" in cells[i] for i in columns.values() if i < len(cells)):
        raise ValueError(f"Line {line} of {path} does not match the header; check its separators and quotation marks.")
    return {"line": str(line), **{role: cells[i] if i < len(cells) else "" for role, i in columns.items()}}


def _split(path: Path, row: Row) -> str:
    name = row.get("split", "train").lower()
    if name not in SPLIT_NAMES | FER_SPLITS:
        raise ValueError(f"Line {row['line']} of {path} has the split {name!r}; write train, validation or test.")
    return (SPLIT_NAMES | FER_SPLITS)[name]


def _fer2013(path: Path, rows: list[Row], splits: list[str]) -> Source:
    images = np.empty((len(rows), 48, 48), "int16")
    for image, row in zip(images, rows, strict=True):
        values = row["pixels"].split()
        if len(values) != image.size or row["label"] not in map(str, range(7)):
            raise ValueError(
                f"Line {row['line']} of {path} needs 48×48 pixels and an emotion from 0 to 6, as in FER2013."
            )
        image[:] = np.array(values, "int16").reshape(image.shape)
    return Source(to_pixels(images), [FER_CLASSES[int(row["label"])] for row in rows], splits, FER_CLASSES)
