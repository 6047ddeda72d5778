"""`sparkrel classify` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["classify", *sys.argv[1:]])
