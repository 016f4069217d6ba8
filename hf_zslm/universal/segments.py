"""A batch of symbol sequences stored without padding, and how an LSTM runs over it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .alphabet import LINE_END_ID

LstmState = tuple[Tensor, Tensor]  # hidden state and memory cell, each [segments, size]
_MIN_BATCH_SIZE = 8  # an LSTM call with fewer rows is slower than computing the padding
_MIN_LENGTH_RATIO = 0.75
_LENGTH_STEP = 16  # oneDNN keeps a kernel for each shape, so single lines are cut to a few lengths


@dataclass
class Segments:
    """Concatenated sequences. The LSTM state restarts at each one.

    A position predicts the next symbol of its segment, and attends to the earlier positions of its group.
    """

    ids: ndarray  # [positions]
    lengths: ndarray  # [segments]
    groups: ndarray  # [segments]

    @classmethod
    def from_lines(cls, lines: Sequence[ndarray], share_context: bool = False, first: int = LINE_END_ID) -> "Segments":
        """Prepend the symbol `first` to each line. With `share_context`, a line also attends to the earlier lines."""
        lengths = np.array([len(line) for line in lines])
        ids = np.insert(np.concatenate(lines).astype(np.int64), lengths.cumsum() - lengths, first)
        return cls(ids, lengths + 1, np.arange(len(lines)) * (not share_context))

    @cached_property
    def starts(self) -> ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def is_start(self) -> ndarray:
        is_start = np.zeros(len(self.ids), bool)
        is_start[self.starts] = True
        return is_start

    @cached_property
    def has_target(self) -> ndarray:
        return np.append(~self.is_start[1:], False)

    @cached_property
    def next_ids(self) -> ndarray:
        return np.append(self.ids[1:], LINE_END_ID)

    def split_by_length(self, members: ndarray) -> list[ndarray]:
        """Split the segment indices `members` into batches of similar length, each with its longest first."""
        members, batches = members[np.argsort(-self.lengths[members], kind="stable")], []
        while len(members):
            lengths = self.lengths[members]
            size = max(
                np.count_nonzero(lengths >= _MIN_LENGTH_RATIO * lengths[0]),
                min(_MIN_BATCH_SIZE, np.count_nonzero(lengths >= lengths[0] / 2)),
            )
            batches.append(members[:size])
            members = members[size:]
        return batches


def run_lstm(
    lstm: nn.LSTM, inputs: Tensor, segments: Segments, state: LstmState | None = None, kept: ndarray | None = None
) -> tuple[Tensor, LstmState | None]:
    """Run `lstm` over each segment of `inputs` [positions, size].

    Args:
        state: The initial state of each segment; zeros by default.
        kept: The indices of the segments whose final state is returned.
    """
    count = len(segments.lengths)
    state = state or (inputs.new_zeros(count, lstm.hidden_size),) * 2
    if len(inputs) == count:  # the fused kernel repacks the weights at each call, which one step does not amortize
        hidden, cell = torch.lstm_cell(inputs, state, *lstm.all_weights[0])  # type: ignore[arg-type]
        return hidden, None if kept is None else (hidden[kept], cell[kept])
    needs_state = np.isin(np.arange(count), () if kept is None else kept)
    outputs, output_index, output_count = [], np.zeros(len(inputs), np.int64), 0
    final_hidden, final_cell = (torch.zeros_like(part) for part in state)
    for is_kept in (False, True):
        for batch in segments.split_by_length(np.flatnonzero(needs_state == is_kept)):
            lengths = segments.lengths[batch]
            time = np.arange(lengths[0])[:, None]
            positions = segments.starts[batch] + np.minimum(time, lengths - 1)
            rows = nn.functional.embedding(torch.from_numpy(positions).to(inputs.device), inputs)
            initial = state[0][batch][None], state[1][batch][None]
            if is_kept and lengths[-1] < lengths[0]:
                packed, (hidden, cell) = lstm(pack_padded_sequence(rows, torch.from_numpy(lengths)), initial)
                output = pad_packed_sequence(packed)[0]
            elif len(batch) == 1 and len(rows) > (remainder := len(rows) % _LENGTH_STEP) > 0:
                head, middle = lstm(rows[:-remainder], initial)
                tail, (hidden, cell) = lstm(rows[-remainder:], middle)
                output = torch.cat([head, tail])
            else:
                output, (hidden, cell) = lstm(rows, initial)
            if is_kept:
                final_hidden[batch], final_cell[batch] = hidden[0].to(final_hidden), cell[0].to(final_cell)
            is_real = time < lengths
            output_index[positions[is_real]] = output_count + np.flatnonzero(is_real)
            output_count += positions.size
            outputs.append(output.flatten(0, 1))
    unpadded = torch.cat(outputs).index_select(0, torch.from_numpy(output_index).to(inputs.device))
    return unpadded, None if kept is None else (final_hidden[kept], final_cell[kept])
