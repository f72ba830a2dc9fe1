"""Draws from known distributions, and the measures that they are judged by."""

import warnings

import numpy as np
import polars as pl

import ogive


def fitted(frame, model="bernstein", *overrides, **keys):
    """With the model's defaults, but for fewer members. Returns it with its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ogive.OgiveWarning)
        trained = ogive.fit(
            frame, model, overrides=["model.members=3", *overrides], **{"target": "y", "test": 0} | keys
        )
    return trained, " ".join(str(each.message) for each in caught if each.category is ogive.OgiveWarning)


def normals(rows, seed):
    """A generator, the inputs a and b, and noise."""
    random = np.random.default_rng(seed)
    return random, *random.normal(size=(3, rows))


def line(rows, seed):
    _, a, b, e = normals(rows, seed)
    return pl.DataFrame({"a": a, "b": b, "y": 3 * a + e})


def coverage(model, frame, law):
    """[rows] the true chance of each one's 90% interval."""
    low, high = model.distribution(frame).quantile([0.05, 0.95]).T
    return law.cdf(high) - law.cdf(low)


def by_fifth(values, order):
    return np.array([values[rows].mean() for rows in np.array_split(np.argsort(order), 5)])
