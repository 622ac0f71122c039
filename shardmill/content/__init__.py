"""A project's content-addressed store, which holds every file that a build keeps."""
