"""An epoch's batches, worked out from the index alone."""
