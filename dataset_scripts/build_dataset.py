"""Build the 77-language dataset. The same as `zslm dataset`: python dataset_scripts/build_dataset.py --out DIR"""

import sys

from hf_zslm.cli import main

if __name__ == "__main__":
    sys.exit(main(["dataset", *sys.argv[1:]]))
