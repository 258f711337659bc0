"""The same as `dynuq collect`."""

import sys

from dynuq.cli import main

if __name__ == "__main__":
    main(["collect", *sys.argv[1:]])
