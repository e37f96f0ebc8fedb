"""Finding, from weights alone, the float32 scale of which each row's entries are whole multiples."""

from collections.abc import Iterator

import torch
from torch import Tensor

LARGEST_CODE = 128
_PARTS = 8  # of a row, each of which gives its least and greatest size to a first test
_TRIES = 16  # for each row, of the codes that pass the first test


def find_scales(rows: Tensor) -> Tensor:
    """Return each row's scale, or NaN where there is none. Entries that are not finite are passed over.

    A row's largest size is its scale times a code from 1 to 128. The codes are tried in rising order on a few
    entries, and those that pass on the whole row. The scale's sign makes the largest code negative, which is
    the side on which signed integers reach further. A row of zeros has the scale 0.
    """
    rows = rows.nan_to_num(0, 0, 0)
    sizes = rows.abs()
    largest = sizes.amax(1).float()
    scales = torch.where(largest == 0, 0, torch.nan)
    plausible = _plausible_codes(sizes, largest)
    for _ in range(_TRIES):
        (waiting,) = (scales.isnan() & plausible.any(1)).nonzero(as_tuple=True)
        if not len(waiting):
            break
        places = plausible[waiting].byte().argmax(1)
        plausible[waiting, places] = False
        scales[waiting] = _exact_scales(sizes[waiting], largest[waiting], places + 1)
    return torch.where(rows.amax(1) > -rows.amin(1), -scales, scales)


def _plausible_codes(sizes: Tensor, largest: Tensor) -> Tensor:
    """Return, for each row and each code of its largest size, whether a few entries are near whole codes."""
    parts = torch.nn.functional.pad(sizes.float(), (0, -sizes.shape[1] % _PARTS)).view(len(sizes), _PARTS, -1)
    least = torch.where(parts == 0, largest[:, None, None], parts).amin(2)
    ratios = torch.cat([least, parts.amax(2)], 1) / largest[:, None]
    # Both terms of a ratio were rounded to the dtype, and the quotient and the product to float32.
    info = torch.finfo(sizes.dtype)
    errors = (
        ratios * (info.eps + 4 * torch.finfo(torch.float32).eps) + info.tiny / largest[:, None] * info.eps
    )
    codes = torch.arange(1.0, LARGEST_CODE + 1, dtype=torch.float32)
    multiples = ratios[:, :, None] * codes
    return multiples.sub_(multiples.round()).abs_().addcmul_(errors[:, :, None], codes, value=-1).amax(1) <= 0


def _exact_scales(sizes: Tensor, largest: Tensor, codes: Tensor) -> Tensor:
    """Return scales that give every size exactly, if the largest has this code, and NaN for other rows."""
    wide, scales = sizes.float(), torch.full_like(largest, torch.nan)
    for guess in _guesses(sizes, largest, codes):
        rebuilt = (wide / guess[:, None]).round_().mul_(guess[:, None]).to(sizes.dtype)
        scales = torch.where(scales.isnan() & (rebuilt.sub_(sizes).abs_().amax(1) == 0), guess, scales)
        if not scales.isnan().any():
            break
    return scales


def _guesses(sizes: Tensor, largest: Tensor, codes: Tensor) -> Iterator[Tensor]:
    guess = largest / codes
    yield guess
    if sizes.itemsize > 2:  # the product and the quotient were each rounded by half a unit at most
        yield from (guess.nextafter(factor * guess) for factor in (0, 2))
        return
    # A 16-bit weight confines the scale to an interval. Take the middle of what all the intervals share:
    # first of the weights whose code is beyond doubt, and then, with that better scale, of all.
    wide, patterns = sizes.float(), sizes.view(torch.int16)
    below, above = ((patterns + step).clamp_min_(0).view(sizes.dtype).float().add_(wide) for step in (-1, 1))
    for limit in (0.4 / torch.finfo(sizes.dtype).eps, LARGEST_CODE):
        doubled = (wide / guess[:, None]).round_().mul_(2)
        ignored = (doubled == 0) | ((doubled > 2 * limit) & (wide != largest[:, None]))
        low = (below / doubled).masked_fill_(ignored, 0).amax(1)
        high = (above / doubled).masked_fill_(ignored, torch.inf).amin(1)
        yield (guess := (low + high) / 2)
