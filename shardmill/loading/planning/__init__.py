"""Plans an epoch's batches from the index alone, without reading a row.

The words, in the order in which an epoch meets them:

- A subset is the rows that a view has in one generation (`subsets.py`).
- A population is what epochs draw rows from: a subset, or the `Balance` of a balanced view.
- A quota is the number of rows that a population gives each epoch, and a draw is the range of a
  subset's rows that one epoch takes (`quotas.py`).
- A stage is one mix of an epoch, drawn in view of what has been given before it (`stages.py`).
- A tally counts the times that a generation's rows have been given, and a level is some rows with
  one count (`given.py`).
- A phase is a stretch of an epoch that no window reaches across: a stage, or the part of one in
  which no dataset runs out of its least given rows.
- A component is a draw as the plan sees it, which is block sizes and lengths only (`slices.py`).
- A slice is some consecutive rows of one block. The stream is all the epoch's slices, in order.
- A window is a stretch of the stream that is held in memory and shuffled together.
- A round is the windows that are read at the same time, one in each lane. Batches come from the
  lanes in rotation, so a rank needs only some of the lanes (`lanes.py`).
- A partition divides a window's rows into batches (`partitions.py`).
- A unit is what a batch is counted in: a row or, under `pack`, a packed row.
- A piece is what one packed row holds of a row that `cut=True` has cut (`token_stream.py`).
- A step gives one batch to each rank (`rank_steps.py`).

`Schedule` says which rows each epoch draws, `Selection` turns those and a loader's other arguments
into components, and `Plan` turns the components into batches.
"""
