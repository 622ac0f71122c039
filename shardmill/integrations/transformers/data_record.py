"""The data that a checkpoint was trained on, kept in its trainer_state.json."""

from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from shardmill.base.errors import Error
from shardmill.integrations.transformers.model_inputs import ModelInputs
from shardmill.loading.state import State

KEY = "shardmill"


class DataRecord(TrainerCallback):
    """A callback that records the data in each checkpoint, and checks it on resuming.

    Trainer resumes by counting steps, which is right only if a step means what it did.
    """

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        if not isinstance(inputs := given["train_dataloader"], ModelInputs):
            return
        loader = inputs.loader
        start = loader._progress.initial()
        counts = {
            "steps in an epoch": len(loader),
            "world size": loader.world_size,
            "gradient_accumulation_steps": args.gradient_accumulation_steps,
        }
        saved = state.stateful_callbacks.get(KEY)  # type: ignore[union-attr]
        if saved and not args.ignore_data_skip:
            _require_same(saved, start, counts)
        state.stateful_callbacks[KEY] = {  # type: ignore[call-overload,index]
            "data": [data.record() for data in loader._selection.mix.datasets],
            "loader": start.to_fields(),
            "counts": counts,
        }


def _require_same(saved: dict[str, Any], start: State, counts: dict[str, int]) -> None:
    anyway = "To go on from an epoch's start with what you have now, set ignore_data_skip=True."
    # More epochs are the same run made longer, as long as each has the same steps.
    settings = {**saved["loader"]["settings"], "epochs": start.settings.get("epochs")}
    try:
        start.restore({**saved["loader"], "settings": settings})
    except Error as error:
        cause = str(error).partition(", or start a new epoch")[0].rstrip(".")
        raise Error(f"The checkpoint does not fit the Loader. {cause}. {anyway}") from None
    for name, count in reversed(counts.items()):
        if saved["counts"][name] != count:
            raise Error(
                f"The checkpoint was saved with {name} = {saved['counts'][name]}, and this run has "
                f"{count}, so rows would be skipped or repeated. Resume with the same settings, "
                f"number of processes and Loader(epochs=). {anyway}"
            )
