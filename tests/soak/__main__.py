import sys

from tests.soak.campaign import main

sys.exit(main())
