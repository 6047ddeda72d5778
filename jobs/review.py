"""`sparkrel review` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["review", *sys.argv[1:]])
