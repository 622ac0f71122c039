"""`python -m shardmill`."""

import sys

from shardmill.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
