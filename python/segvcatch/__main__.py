"""`python -m segvcatch`: the same command as `segvcatch`."""

import sys

from segvcatch.cli import main

sys.exit(main())
