"""`sparkrel plan` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["plan", *sys.argv[1:]])
