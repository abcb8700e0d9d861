"""Where an output may be held by a limit, such as an amplifier's rail or a tank's overflow."""

import numpy as np

from ctsid.data.records import Dataset
from ctsid.model.equations import Rail
from ctsid.numerics.denoising import noise_floor

_RAIL_SHARE, _RAIL_DEVIATIONS = 0.1, 3


def rails(data: Dataset) -> list[Rail]:
    """The extremes at which an output stays for long, to within its noise, as it would at a limit."""
    found = []
    for output, column in enumerate(data.all_outputs.T):
        values = column[~np.isnan(column)]
        reach = _RAIL_DEVIATIONS * noise_floor(values) + 1e-6 * np.ptp(values)
        for side, share in (("low", _RAIL_SHARE / 2), ("high", 1 - _RAIL_SHARE / 2)):
            near = values[np.abs(values - np.quantile(values, share)) < reach]
            level = float(np.median(near)) if len(near) > _RAIL_SHARE * len(values) else np.nan
            beyond = np.quantile(values, 0.005 if side == "low" else 0.995)
            if abs(beyond - level) < reach < np.ptp(values) / 8:
                found.append(Rail(output, side, level))
    return found
