"""What a refresh tells a stage's process, through DVC, and what it hears back."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from shardmill.base.disk import write_bytes

_VARIABLE = "SHARDMILL_REFRESH"


@dataclass(frozen=True)
class Handover:
    pid: int
    reply_path: str
    flow_run_id: str | None

    @classmethod
    def received(cls) -> Self | None:
        """None under plain `dvc repro`."""
        text = os.environ.get(_VARIABLE)
        return cls(**json.loads(text)) if text else None

    def environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    def reply(self, message: str) -> None:
        """Leave the stage's summary, or its error."""
        write_bytes(Path(self.reply_path), message.encode(errors="backslashreplace"))

    def take_reply(self) -> str | None:
        path = Path(self.reply_path)
        message = path.read_bytes().decode() if path.exists() else None
        path.unlink(missing_ok=True)
        return message
