"""The index stage: lengths, bucket edges and the manifest."""
