"""The fresh process in which one contender runs once."""

import json
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace


def main(request: Path) -> None:
    fields = json.loads(request.read_text())
    module, function = fields.pop("function").split(":")
    figures = getattr(import_module(module), function)(SimpleNamespace(**fields))
    request.with_name("figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
