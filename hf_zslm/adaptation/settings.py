"""The default settings of MAP inference, as a function of the text's size. They were chosen on validation languages."""

import math

from ..model.network import Dropout
from ..training.step import Optimization
from .map import MapSettings

_DEFAULT_EPOCHS, _MAX_EPOCHS = 1.5, 6


def get_attention_settings(symbols: int, effort: float) -> MapSettings:
    budget = min(effort * min(_DEFAULT_EPOCHS * symbols, 170 * math.sqrt(symbols), 200_000), _MAX_EPOCHS * symbols)
    batch_size = math.ceil(min(symbols, max(700, 12 * math.sqrt(symbols)), 2048))
    rate = min(6e-7 * batch_size, 7.5e-4)  # an update has a fixed norm, so the rate is proportional to the batch size
    rate *= min(1, _DEFAULT_EPOCHS * symbols / budget)  # further epochs at the full rate would overfit
    optimization = Optimization(
        rate / 2, rate, embedding_share=4, momentum=0.6, second_momentum=0.98, power=1, damping=0.15
    )
    frozen = ("conditioning.", "language.", "key_value")
    return MapSettings(max(1, round(budget / batch_size)), 1, batch_size, optimization, frozen=frozen, warmup_steps=1)


def get_lstm_settings(symbols: int, effort: float) -> MapSettings:
    # About two and a half epochs of a hundred lines, and at most three minutes on two cores.
    budget = effort * max(35_000 * min(1, math.sqrt(symbols / 14_000)), min(1.3 * symbols, 900_000))
    budget = min(budget, symbols * (12 if symbols < 10_000 else _MAX_EPOCHS))
    is_short = budget < 60_000
    if is_short and symbols >= 2000:
        rows, window = 8, 64
    else:
        rows = min(max(16, round(math.sqrt(budget) / 16)), math.ceil(symbols / 32), 256)
        window = 32 if budget < 1e6 else 64
    steps, repeats = max(4, round(budget / (rows * window))), min(1, max(0, budget / symbols - 1) / 4)
    scale = min(1, symbols / 3000)
    if is_short:
        optimization = Optimization(5.5e-3 * scale, 4.2e-3 * scale, momentum=0.55, power=1, damping=0.15)
        # The first layer's dynamics are the most universal part, and a short text only disturbs them.
        return MapSettings(
            steps, rows, window, optimization, Dropout(output=0.25 * repeats), 0.2, ("layers.0.recurrent",)
        )
    dropout = Dropout(*(repeats * rate for rate in (0.05, 0.15, 0.25, 0.1)))
    return MapSettings(steps, rows, window, Optimization(4e-3, 5.5e-3, momentum=0.6, power=1, damping=0.15), dropout)
