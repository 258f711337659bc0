"""The same as `dynuq evaluate`."""

import sys

from dynuq.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
