"""A folder for each class, as people really keep them."""

import os
from collections import defaultdict
from pathlib import Path

from keras_heads.data.source import SPLIT_NAMES, Source

# HEIC and raw files cannot be decoded, but they are photos, so they are reported rather than ignored.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
)
LITTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "@recycle", "@recently-snapshot", "#recycle", "#snapshot"}
    | {"$recycle.bin", "system volume information", "lost+found", "@__thumb", "icon\r"}
)

type Tree = dict[tuple[str, ...], Path]


def _ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def _raise(error: OSError) -> None:
    raise error


def find_images(root: Path) -> list[Path]:
    """Return the image files at any depth, sorted, without what operating systems leave behind."""
    found = []
    for folder, children, files in os.walk(root, onerror=_raise, followlinks=True):
        here = Path(folder)
        above = {here.resolve(), *(parent.resolve() for parent in here.parents)}
        children[:] = [name for name in children if not _ignored(name) and (here / name).resolve() not in above]
        found += [here / name for name in files if not _ignored(name) and _looks_like_image(here / name)]
    return sorted(found)


def _looks_like_image(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:  # downloads often lose their ending
        return file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG"))


def read_folder(root: Path) -> Source:
    """Return the images under `root`, labelled by their class folders."""
    tree = {path.relative_to(root).parts: path for path in find_images(root)}
    if not tree:
        raise ValueError(f"There are no images in {root}; it should hold one folder of images for each class.")
    source = Source([], [], [])
    files: list[Path] = []
    root, folders = _unwrapped(root, tree, source)
    splits = {name: SPLIT_NAMES[name.lower()] for name in folders if name.lower() in SPLIT_NAMES}
    nested = [name for name in splits if any(len(parts) > 1 for parts in folders[name])]
    if "train" not in (splits[name] for name in nested):
        if nested and len(splits) == len(folders):
            raise ValueError(f"{root} has the splits {', '.join(splits)} but no train folder of classes; add one.")
        parts = [("train", root, folders)]  # "train" can also be a class, beside "bus"
    elif len(splits) == 1:
        raise ValueError(
            f"{root} holds {nested[0]}/ with subfolders beside {next(n for n in folders if n not in splits)}/, which "
            f"could be a split or a class; pass {root / nested[0]}, or rename the folders."
        )
    else:
        parts = [(split, *_unwrapped_split(root / name, folders[name], source)) for name, split in splits.items()]
        source.notes += [f"{root / name} is no split and was left out." for name in folders if name not in splits]
    for split, folder, classes in parts:
        empty = [p for p in sorted(folder.iterdir()) if p.name not in classes and not _ignored(p.name) and p.is_dir()]
        source.notes += [f"{path} has no images, so it is not a class there." for path in empty]
        for name, members in classes.items():
            files += members.values()
            source.labels += [name] * len(members)
            source.splits += [split] * len(members)
    if not files:
        raise ValueError(f"The images in {root} are one class; put each class, two or more, into its own subfolder.")
    source.images = files
    return source


def _grouped(tree: Tree, source: Source) -> dict[str, Tree]:
    folders: dict[str, Tree] = defaultdict(dict)
    for parts, path in tree.items():
        if len(parts) > 1:
            folders[parts[0]][parts[1:]] = path
        else:
            source.skipped.append({"path": str(path), "reason": "it is in no class folder"})
    return dict(folders)


def _unwrapped(root: Path, tree: Tree, source: Source) -> tuple[Path, dict[str, Tree]]:
    """Step into a folder that is alone, as unzipping leaves it, unless it is a class: mostly images."""
    folders = _grouped(tree, source)
    if len(folders) == 1:
        [(name, inner)] = folders.items()
        if 2 * sum(len(parts) > 1 for parts in inner) > len(inner):
            return _unwrapped(root / name, inner, source)
    return root, folders


def _unwrapped_split(root: Path, tree: Tree, source: Source) -> tuple[Path, dict[str, Tree]]:
    """Step from train/ into train/train/. Any other lone folder in a split is a class."""
    folders = _grouped(tree, source)
    if [name.lower() for name in folders] == [root.name.lower()]:
        return _unwrapped(root, {parts: path for parts, path in tree.items() if len(parts) > 1}, source)
    return root, folders
