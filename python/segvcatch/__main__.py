"""`python -m segvcatch`: the same command as `segvcatch`."""

import sys

try:
    from segvcatch.cli import main
except KeyboardInterrupt:
    sys.exit(130)  # as `main` does

sys.exit(main())
