"""`python -m tune_magic.cli`, for an environment whose scripts are not on the PATH."""

import sys

from tune_magic.cli.main import main

sys.exit(main())
