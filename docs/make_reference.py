"""Print the API reference from the docstrings: python docs/make_reference.py > docs/reference.md"""

import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

import keras_heads as kh
from keras_heads import export

FRAMEWORK = re.compile(r"^(on_|compute_|get_config|from_config|build$|call$|save_own|load_own|update_step)")


def signature(thing: Any) -> str:
    parameters = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters.values()
    shown = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls") and p.name[0] != "_"]
    return f"({', '.join(map(str, shown))})"


def entry(name: str, thing: Any, level: int = 3) -> Iterator[str]:
    yield f"{'#' * level} `{name}`\n"
    yield f"```text\n{name.split('.')[-1]}{signature(thing)}\n\n{inspect.getdoc(thing)}\n```\n"
    for key, member in vars(thing).items() if inspect.isclass(thing) else ():
        member = getattr(member, "__func__", member)
        if inspect.isfunction(member) and member.__doc__ and key[0] != "_" and not FRAMEWORK.match(key):
            yield from entry(f"{name}.{key}", member, level + 1)


def sections() -> Iterator[str]:
    yield "# API reference\n\nGenerated from the docstrings by `docs/make_reference.py`.\n\n## `keras_heads`\n"
    modules = [name for name in kh.__all__ if inspect.ismodule(getattr(kh, name))]
    for name in kh.__all__:
        if name not in modules:
            yield from entry(name, getattr(kh, name))
    yield from entry("export.write", export.write)
    for name in modules:
        module = getattr(kh, name)
        yield f"## `keras_heads.{name}`\n\n{inspect.getdoc(module)}\n"
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for key in getattr(module, "__all__", own):
            if key not in kh.__all__ and key[0] != "_":
                yield from entry(f"{name}.{key}", getattr(module, key))


if __name__ == "__main__":
    sys.stdout.buffer.write("\n".join(sections()).encode())
