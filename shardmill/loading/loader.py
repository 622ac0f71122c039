"""The loader: a revision's rows as PyTorch batches."""

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from shardmill.base.errors import Error, suggest
from shardmill.base.sizes import parse_size
from shardmill.loading.agreement import Agreement
from shardmill.loading.batches.collate import Collate
from shardmill.loading.batches.output import BatchForm, Padding
from shardmill.loading.batches.windows import Batch
from shardmill.loading.delivery import Delivery
from shardmill.loading.epoch_position import EpochSampler, Progress
from shardmill.loading.planning.batching import DEFAULT_WINDOW, Batching, whole_number
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.rank_steps import Position
from shardmill.loading.planning.selection import Selection
from shardmill.loading.ranks import find_rank, given_rank
from shardmill.revisions.dataset import Dataset

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from torch.distributed.device_mesh import DeviceMesh

    from shardmill.loading.decoders.decoder import Decoder


class Loader:
    """Batches of `data`, as dicts. Each full pass is one epoch; after a `break`, the next goes on.

    Give `batch_size` or `max_tokens`; both are per rank. docs/loading.md describes the arguments
    up to `group`, and docs/workers.md the rest.

    A list as `data` is one epoch in stages, each of which comes after the one before. `after` is
    the state of an earlier loader, whose revisions, views, weights and settings may all have been
    others. The first epoch then has that state's number, and leaves out the rows that it had given:
    a dataset repeats a row only when it has no others. A Mix with `rows` or `tokens` still gives
    that many. If no row is left, an ordinary epoch follows, and so do all the later ones.
    """

    batch_sampler = None  # Lightning reads this of anything that has a sampler

    def __init__(
        self,
        data: Dataset | Mix | Sequence[Dataset | Mix],
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        max_rows: int | None = None,
        quadratic_length: int | None = None,
        overlong: Literal["error", "alone"] = "error",
        pack: int | None = None,
        cut: bool = False,
        padding: Padding | Mapping[str, Padding] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        window: int | str = DEFAULT_WINDOW,
        limit: int | None = None,
        drop_last: bool = False,
        epochs: int | None = None,
        after: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        cast: Mapping[str, object] | None = None,
        row_ids: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        group: "ProcessGroup | DeviceMesh | None" = None,
        decode: "Mapping[str, Decoder] | None" = None,
        transform: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        batch_transform: Callable[[Batch], Any] | None = None,
        num_workers: int | Literal["auto"] = 0,
        pin_memory: bool = False,
        prefetch: int = 2,
        start_method: str | None = None,
    ) -> None:
        batching = Batching(
            batch_size=batch_size,
            max_tokens=max_tokens,
            max_rows=max_rows,
            quadratic_length=quadratic_length,
            pack=pack,
            cut=cut,
            shuffle=shuffle,
            seed=seed,
            window=_window_size(window),
            limit=limit,
            drop_last=drop_last,
        )
        if pack and transform:
            raise Error("transform could change lengths that pack relies on. Use batch_transform.")
        self._selection = selection = Selection(data, columns, batching)
        form = BatchForm.of(selection, cast, padding, row_ids, adds_keys=bool(transform))
        if max_tokens and not pack:
            selection.batching = replace(batching, multiple=form.multiple(selection.measured))
        self._given_rank = given_rank(rank, world_size, group)
        self._progress = Progress(selection)
        if after is not None:
            self._progress.carry_on(after)
        selection.check_lengths(overlong)
        selection.announce()
        if epochs is not None:
            self._progress.even_out(epochs)
        self._agreement = Agreement(self._progress.state(), inspect.currentframe())
        pipeline = None
        if (
            num_workers != 0
            or pin_memory
            or any(x is not None for x in (decode, transform, batch_transform))
        ):
            from shardmill.loading.workers import workers

            pipeline = workers.Pipeline(
                selection.columns,
                transform=transform,
                batch_transform=batch_transform,
                decode=decode,
                collate_rows=Collate(selection.columns, *form.paddings),
                num_workers=num_workers,
                pin_memory=pin_memory,
                prefetch=prefetch,
                start_method=start_method,
                describe_row=selection.describe_row,
            )
        self._delivery = Delivery(selection, form, pipeline)
        if decode and max_tokens and not max_rows:
            from shardmill.loading.decoders.audio import refuse_unmeasured_audio

            refuse_unmeasured_audio(decode, selection)

    @property
    def rank(self) -> int:
        # Looked up late, as a loader may be made before the process group.
        return find_rank(*self._given_rank)[0]

    @property
    def world_size(self) -> int:
        return find_rank(*self._given_rank)[1]

    @property
    def num_workers(self) -> int | None:
        """The workers in use, or None until "auto" has chosen."""
        return self._delivery.num_workers

    @property
    def mix(self) -> Mix:
        """The datasets of all the stages as one Mix, whose `locate` and `trace` take row ids."""
        return self._selection.mix

    @property
    def epoch(self) -> int:
        return self._progress.epoch

    @property
    def sampler(self) -> EpochSampler:
        return EpochSampler(self._progress, self._selection.batching)

    @property
    def remaining(self) -> int:
        """The steps of this epoch that are still to come."""
        return len(self._progress.steps(self.world_size))

    @property
    def rows_dropped(self) -> int:
        """The rows, over all ranks, that `drop_last` leaves out of this epoch."""
        return self._progress.steps(self.world_size).rows_dropped()

    def __repr__(self) -> str:
        mixes, batching = self._selection.schedule.mixes, self._selection.batching
        stages = [mix.datasets[0] if mix.rows == [len(mix.datasets[0])] else mix for mix in mixes]
        data = stages[0] if len(stages) == 1 else stages
        settings = [
            f"{field.name}={value!r}"
            for field in fields(batching)
            if (value := getattr(batching, field.name)) != field.default
        ]
        ranks = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        place = f"epoch {self.epoch}, {self.remaining:,} of {len(self):,} steps to come{ranks}"
        return f"<Loader of {data!r}: {', '.join(settings)}; {place}>"

    def __len__(self) -> int:
        """The steps of this epoch, from its start."""
        return len(self._progress.steps(self.world_size, Position()))

    def __getitem__(self, index: object) -> NoReturn:
        """Refuses to be indexed, which is how a DataLoader would read it."""
        raise Error(
            "A Loader makes whole batches and has no rows to index, so it cannot be wrapped in a "
            "DataLoader. Loop over the Loader itself, with its own num_workers. For transformers, "
            "use the Trainer of shardmill.integrations.transformers."
        )

    def __iter__(self) -> Iterator[Any]:
        progress = self._progress
        rank, world_size = find_rank(*self._given_rank)
        this_pass = progress.begin(world_size)
        batches = self._delivery.batches(this_pass.steps, rank, world_size)
        # Also at exit: a generator closed any later finds the modules that it needs half gone.
        close = weakref.finalize(this_pass, batches.close)
        near_end = this_pass.steps.near_end
        try:
            for batch in batches:
                this_pass.done += 1
                if this_pass.done == near_end:
                    progress.plan_ahead(partial(self._delivery.prepare, rank))
                if this_pass.done.bit_count() == 1:  # ever more rarely, for a late neighbour
                    self._agreement.check(rank, world_size)
                yield batch
                if progress.current is not this_pass:
                    raise Error(
                        "This pass over the loader was ended by a later one, or by set_epoch, "
                        "load_state_dict or close. Start a new loop, or use a second Loader."
                    )
        finally:
            this_pass.is_open = False
            close()
        progress.end_pass()

    def set_epoch(self, epoch: int) -> None:
        """Start `epoch` next. Right after `load_state_dict`, the saved epoch keeps its place."""
        self._progress.set_epoch(whole_number("epoch", epoch))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed out, as plain JSON. All ranks give the same."""
        return self._progress.state().to_fields()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state of the same data and settings. It holds what `after` was given."""
        self._progress.load(state)

    def step_tokens(self, accumulate: int = 1, column: str | None = None) -> list[int]:
        """Real tokens, over all ranks, in each coming optimiser step of `accumulate` batches.

        For a loss or tag `column`, these are the tokens that are learnt.
        """
        selection = self._selection
        sequences = [name for name, c in selection.columns.items() if c.type == "sequence"]
        if column is not None and column not in sequences:
            raise Error(f"{column!r} is not a loaded sequence. {suggest(column, sequences)}")
        counted = selection.measured if column is None else [column]
        steps = self._progress.steps(self.world_size)
        return selection.step_tokens(
            steps, counted, whole_number("accumulate", accumulate, least=1)
        )

    def close(self) -> None:
        """End the workers and free the data held in memory. The loader keeps its place."""
        self._progress.end_pass()
        self._delivery.close()


def _window_size(window: int | str) -> int:
    try:
        return min(parse_size(window), 2**62)
    except ValueError as error:
        raise Error(f"window: {error}") from None
