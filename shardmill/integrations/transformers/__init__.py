"""transformers' Trainer, fed by Loaders."""

from shardmill.base.errors import require

for _library in ("transformers", "accelerate"):
    require(_library, "transformers", "Trainer")

from shardmill.integrations.transformers.trainer import Seq2SeqTrainer, Trainer  # noqa: E402

__all__ = ["Seq2SeqTrainer", "Trainer"]
