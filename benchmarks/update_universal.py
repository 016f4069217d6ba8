"""Write the shipped model's directory with the present code and card. Run it after changing `hf_zslm/model`.

python benchmarks/update_universal.py [MODEL]   # MODEL replaces the shipped weights
"""

import shutil
import sys
import tempfile
from pathlib import Path

from safetensors.torch import load_file, save_file

import hf_zslm
from hf_zslm.model.laplace import compact_losslessly

if __name__ == "__main__":
    shipped = Path(hf_zslm.UNIVERSAL)
    with tempfile.TemporaryDirectory() as temporary:
        saved = Path(temporary, "model")
        hf_zslm.load(sys.argv[1] if len(sys.argv) > 1 else shipped, "cpu").save_pretrained(saved)
        weights = {name: compact_losslessly(values) for name, values in load_file(saved / "model.safetensors").items()}
        save_file(weights, saved / "model.safetensors", {"format": "pt"})
        shipped.mkdir(exist_ok=True)
        for path in shipped.glob("*.py"):
            path.unlink()
        for path in saved.iterdir():
            if len(sys.argv) > 1 or path.suffix != ".safetensors":
                shutil.copyfile(path, shipped / path.name)
    shutil.copyfile(shipped / "README.md", shipped.parent.with_name("model_cards") / "universal.md")
