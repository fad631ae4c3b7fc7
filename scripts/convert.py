#!/usr/bin/env python3
"""The same as `betonlite convert`: python scripts/convert.py SOURCE OUT.beton [options]"""

import sys

from betonlite._cli import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
