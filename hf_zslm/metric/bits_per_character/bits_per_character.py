"""What `evaluate.load(hf_zslm.METRIC)` opens."""

from hf_zslm.metric import BitsPerCharacter  # noqa: F401
