"""Joins the LSTM, which knows what languages look like, with counts, which remember the user's words exactly."""

import torch
from torch import Tensor, nn

from ..model.alphabet import BASE_SYMBOLS, Kind
from .evidence import FEATURES, RECENT_FEATURES, Evidence
from .lexicon import CANDIDATE_FEATURES, POSITION_FEATURES

_TINY = 1e-12
_TRUSTED_FROM = 1000  # characters in memory
_NOVELTY_SHARE = 0.4  # the combiner already expects the rest


def estimate_uncertainty(text: Tensor, kinds: Tensor) -> float:
    """From 1 for no text, down to 0 for one that is long enough."""
    if len(text) >= 4 * _TRUSTED_FROM:  # even if every character is four bytes
        return 0.0
    return max(0.0, 1 - int((kinds[text.long()] != Kind.TRAIL_BYTE.value).sum()) / _TRUSTED_FROM)


def interpolate_lstm(combined: Tensor, logits: Tensor, share: float) -> Tensor:
    """The combiner expects an LSTM that is new to the language, so one that knows it gets a share of the logarithm."""
    return combined.lerp(logits.to(combined), share).log_softmax(1) if share else combined


def smooth_distribution(combined: Tensor, both: Tensor, text: Tensor, kinds: Tensor) -> Tensor:
    """After only a few words of `text`, the combiner's log probabilities are too sure, so the experts get a share.

    That is the LSTM as far as it knew the text's symbols, and the counts as far as they were added for this text.
    """
    if not (doubt := estimate_uncertainty(text, kinds)):
        return combined
    (neural, counted), joined = both, combined.exp()
    foreign = (text >= len(BASE_SYMBOLS)).float().mean()
    mixed = joined.lerp(neural.lerp((joined + counted) / 2, foreign), doubt)
    # A symbol that such a text has yet to show is most likely of its own script.
    sightings = torch.bincount(text, minlength=mixed.shape[1])
    unseen, added = sightings == 0, torch.arange(len(sightings), device=text.device) >= len(BASE_SYMBOLS)
    awaited = (unseen & added).float()
    # The more of its letters came only once, the more are still to come (Good and Turing).
    novelty = _NOVELTY_SHARE * ((sightings == 1) & added).sum() / len(text)
    spared = mixed * (unseen & ~added).float().clamp(min=novelty) * (doubt * foreign * awaited.max())
    claims = awaited * (neural + _TINY).sqrt()  # the LSTM knows them only by their sounds, so it is half believed
    return (mixed - spared + spared.sum(1, keepdim=True) * nn.functional.normalize(claims, p=1)).log()


class Combiner(nn.Module):
    """A learned linear mixture of three experts, with a learned correction to each likely symbol's log probability."""

    def __init__(self, size: int, has_lexicon: bool) -> None:
        super().__init__()
        self.position = nn.Linear(FEATURES + has_lexicon * POSITION_FEATURES, size)
        self.candidate = nn.Linear(FEATURES + has_lexicon * CANDIDATE_FEATURES, size, bias=False)
        self.recent = nn.Linear(RECENT_FEATURES, size, bias=False)  # unused, but part of the format
        self.rivals = nn.Linear(2 * size, 2 * size)  # the name is a key of saved weights
        self.hidden = nn.Linear(size, size, bias=False)
        self.correction = nn.Linear(size, 1)
        self.mixture = nn.Linear(size, 3)

    def forward(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """The experts' weights [positions, 3] and the candidates' corrections [positions, candidates]."""
        position = self.position(evidence.position)
        candidates = self.candidate(evidence.candidate).add_(position.unsqueeze(1))
        candidates.relu_()
        importance = evidence.experts.mean(2) * evidence.fade
        pooled = (importance[:, None] @ candidates)[:, 0]
        shared, overall = self.rivals(torch.cat([pooled, position.relu()], dim=1)).chunk(2, dim=1)
        corrections = self.correction(self.hidden(candidates).add_(shared.unsqueeze(1)).relu_())[..., 0]
        return self.mixture(overall.relu()).float().softmax(1), corrections * evidence.fade

    def log_probabilities(self, evidence: Evidence, candidates: Tensor, both: Tensor) -> Tensor:
        weights, corrections = self(evidence)
        neural, counted, uniform = weights[:, :, None].unbind(1)
        mixed = (uniform / both.shape[2] + _TINY).addcmul(both[0], neural).addcmul_(both[1], counted)
        return mixed.log().scatter_add(1, candidates, corrections).log_softmax(1)
