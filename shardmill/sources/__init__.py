"""The download and checksum stages: find, fetch, pin and verify source files."""
