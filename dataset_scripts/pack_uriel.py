"""Derive the package's typology table from lang2vec's `feature_predictions.npz`.

pip download --no-deps lang2vec==1.1.2 && unzip lang2vec-*.whl
python dataset_scripts/pack_uriel.py lang2vec/data/feature_predictions.npz
"""

import sys

import numpy as np

from hf_zslm.data.languages import bible_languages
from hf_zslm.data.typology import URIEL_FILE

if __name__ == "__main__":
    with np.load(sys.argv[1]) as source:
        codes, names, values = source["langs"], source["feats"], source["data"][:, :, 0].astype(bool)
    # The paper's 245 features are those that at least one of its languages has.
    used = values[np.isin(codes, list(bible_languages()))].any(axis=0)
    np.savez_compressed(
        URIEL_FILE,
        codes=codes.astype("S3"),
        names=names[used].astype("S"),
        features=np.packbits(values[:, used], axis=1),
    )
    print(f"{len(codes)} languages, {used.sum()} features")
