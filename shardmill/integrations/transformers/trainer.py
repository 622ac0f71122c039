"""Trainer, for data that divides itself among ranks and whose batches differ in size."""

import inspect
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import transformers
from accelerate.utils import recursively_apply
from torch import Tensor

from shardmill.base.errors import Error
from shardmill.integrations.transformers.data_record import DataRecord
from shardmill.integrations.transformers.internals import require_internals
from shardmill.integrations.transformers.model_inputs import ModelInputs, StandIn
from shardmill.integrations.transformers.packing import PackingTrial
from shardmill.loading.batches.language_model import IGNORED
from shardmill.loading.loader import Loader


class Trainer(transformers.Trainer):
    """A Trainer that takes Loaders as its data sets, and in `evaluate` and `predict`.

    The Loader decides the batches. A causal language model gets `causal_lm` of the one token
    column; for any other model, the Loader's `batch_transform` makes the arguments.

    With `carry_on`, a checkpoint of other data or batch settings resumes too, without the rows that
    its epoch had trained on.
    """

    def __init__(self, *args: Any, carry_on: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        require_internals(self)
        given = inspect.signature(super().__init__).bind(*args, **kwargs).arguments
        if given.get("data_collator") and isinstance(self.train_dataset, Loader):
            raise Error(
                "data_collator has no effect, as a Loader makes whole batches. Remove it, or do "
                "its work in Loader(batch_transform=...)."
            )
        if getattr(self.args, "predict_with_generate", False) and not isinstance(
            self, transformers.Seq2SeqTrainer
        ):
            raise Error(
                "Trainer generates nothing, so predict_with_generate would have no effect. Use "
                "Seq2SeqTrainer, from shardmill.integrations.transformers."
            )
        self._loss_and_weight: Tensor | None = None
        self._packing_tried: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._carry_on = carry_on
        self._data_record: DataRecord | None = None

    def get_train_dataloader(self) -> Any:
        if isinstance(loader := self.train_dataset, Loader):
            return self._inputs(loader)
        return super().get_train_dataloader()

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, ModelInputs):
            return dataloader  # its Loader is in its place already
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(loader := self.train_dataset, Loader):
            return super()._inner_training_loop(*args, **kwargs)
        checkpoint = kwargs["resume_from_checkpoint"]
        self._data_record = record = DataRecord(loader, self.args, checkpoint, self._carry_on)
        # It comes first, as another callback may save a checkpoint.
        self.callback_handler.callbacks.insert(0, record)
        try:
            return super()._inner_training_loop(*args, **kwargs)
        finally:
            self.remove_callback(record)
            self._data_record = None

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        epochs, *others, steps = super().set_initial_training_values(args, dataloader)
        if self._data_record:
            epochs, steps = self._data_record.end()
        return epochs, *others, steps

    def _init_training_state(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        place = super()._init_training_state(*args, **kwargs)
        record = self._data_record
        return (record.first_epoch, record.first_batch) if record else place

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        if record := self._data_record:
            kwargs["steps_in_epoch"] = batches = record.batches_in(kwargs["epoch"])
            kwargs["num_update_steps_per_epoch"] = record.steps_for(batches)
        super()._run_epoch(*args, **kwargs)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data: Any = self.eval_dataset
        if eval_dataset is not None:
            data = data[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        if isinstance(data, Loader):
            data._progress.restart()
            return self._inputs(data)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader):
            test_dataset._progress.restart()
            return self._inputs(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        labels = inputs.get("labels")
        if self._loss_and_weight is not None and not self.compute_loss_func:
            num_items_in_batch = None  # some models ignore it, so all are asked for their own mean
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        if isinstance(inputs, StandIn):
            loss = loss.nan_to_num() * 0
        if self._loss_and_weight is not None and labels is not None:
            if num_items_in_batch is None:
                weight = (labels != IGNORED).sum() * (not isinstance(inputs, StandIn))
            else:  # Trainer has scaled the loss by the count over the ranks, where it sums it
                ranks = self.args.world_size if self.args.average_tokens_across_devices else 1
                weight = num_items_in_batch.float().mean() / ranks
            self._add_to_eval_loss(loss, weight)
        return (loss, outputs) if return_outputs else loss

    def evaluation_loop(
        self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any
    ) -> Any:
        """Counts each row once, and each label equally in the loss, whatever its batch's size."""
        loop: Any = partial(super().evaluation_loop, metric_key_prefix=metric_key_prefix, **kwargs)
        if not isinstance(dataloader, ModelInputs):
            return loop(dataloader, *args)
        self.gather_function = partial(recursively_apply, partial(self._gather, dataloader))
        self._loss_and_weight = totals = torch.zeros(2, device=self.args.device)
        try:
            output = loop(dataloader, *args)
        finally:
            self._loss_and_weight = None
        loss, weight = self.accelerator.reduce(totals, "sum").tolist()
        if weight:
            output.metrics[f"{metric_key_prefix}_loss"] = loss / weight
        return output

    def _add_to_eval_loss(self, loss: Tensor, weight: Tensor) -> None:
        if self._loss_and_weight is not None and weight > 0:
            self._loss_and_weight += torch.stack([loss.detach().mean() * weight, weight])

    def _inputs(self, loader: Loader) -> ModelInputs:
        if self.get_sp_size() > 1:
            raise Error(
                "A Loader cannot feed DeepSpeed's sequence parallelism, whose adapter hides the "
                "epoch and the place to resume at. Set sp_size=1; for long rows, use cp_size."
            )
        if self.get_cp_size() > 1 and loader._selection.batching.pack:
            raise Error(
                "Context parallelism drops the attention mask, so packed rows would see each "
                "other. Leave out pack and cut and use max_tokens, or set cp_size=1."
            )
        peers = self.get_tp_size() * self.get_cp_size()
        if loader.world_size * peers != self.args.world_size:
            raise Error(
                f"The Loader divides the data among {loader.world_size} ranks, but Trainer has "
                f"{self.args.world_size // peers} that need different data. Leave out rank and "
                "world_size, or pass the data-parallel group as Loader(group=...)."
            )
        return ModelInputs(loader, self.model, self._check_packing)

    def _check_packing(self, packed_rows: int) -> None:
        """Tries packing on the model once. It is on its devices by the time of the first batch."""
        model: Any = self.model
        if self._packing_tried.get(model, 0) >= packed_rows:
            return
        # A sharded model gathers its weights in hooks. Any other's hooks should see only data.
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        forward: Any = self.model_wrapped if is_sharded else model.forward
        mixed = torch.bfloat16 if self.args.bf16 else torch.float16 if self.args.fp16 else None
        trial = PackingTrial(model, forward, self.args.device, mixed or model.dtype)
        trial.require_rows_apart(packed_rows)
        self._packing_tried[model] = packed_rows

    def _gather(self, inputs: ModelInputs, values: Tensor) -> Tensor:
        """The rows of all ranks, in their order, though each may have another number."""
        accelerator = self.accelerator
        ours = torch.tensor([[inputs.loader.rank, len(values) * inputs.has_rows]])
        counts = accelerator.gather(ours.to(values.device)).tolist()
        padded = accelerator.gather(accelerator.pad_across_processes(values)).chunk(len(counts))
        by_rank = {rank: part[:count] for (rank, count), part in zip(counts, padded, strict=True)}
        return torch.cat([by_rank[rank] for rank in sorted(by_rank)])


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """A Trainer that takes Loaders, and generates its predictions with `predict_with_generate`."""

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, *args: Any, **kwargs: Any
    ) -> Any:
        settings: Any = self.args
        is_from_loader = self._loss_and_weight is not None
        generates = is_from_loader and settings.predict_with_generate and not prediction_loss_only
        if generates and inputs.get("use_cache") is False:  # as in `causal_lm`
            raise Error(
                "predict_with_generate would continue whole rows, answers included. Give the "
                "Loader a batch_transform that returns the prompts' input_ids and attention_mask, "
                'and Padding(side="left").'
            )
        loss: Any
        loss, *others = super().prediction_step(
            model, inputs, prediction_loss_only, *args, **kwargs
        )
        if generates and loss is not None and not isinstance(inputs, StandIn):
            # This loss did not come through `compute_loss`.
            self._add_to_eval_loss(loss, (inputs["labels"] != IGNORED).sum().to(loss.device))
        return loss, *others
