"""A `HeldOut` record of made-up predictions."""

import torch

from ogive.predict import HeldOut, Units


def held_out(predicted, target, weight=1.0, lower=-torch.inf, upper=torch.inf):
    """For predictions [E, H, P] of a plain target [E, H], whose units are the network's."""
    ones = torch.ones_like(target)
    on_scale = {"target": target, "lower": lower * ones, "upper": upper * ones, "weight": weight * ones}
    in_units = {"truth": target.double(), "amount": target, "exposure": ones, "censored": 0 * ones}
    units = Units(torch.Tensor.double, 1.0)
    return HeldOut(predicted, **on_scale, **in_units, index=torch.arange(len(target)), units=units)
