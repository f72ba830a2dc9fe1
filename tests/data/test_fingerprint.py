"""An interrupted run resumes only if its data has the same fingerprint, so no release may change it."""

import polars as pl

import ogive


def test_a_table_has_the_fingerprint_that_format_2_gave_it():
    x, y = [float(row % 8) for row in range(40)], [row % 4 - 1.5 for row in range(40)]
    rows = pl.DataFrame({"x": x, "kind": ["a", "b"] * 20, "y": y})
    data = ogive.TableDataModule(rows, target="y", test=0, outcome="real", copies=False, ranks=False)
    assert data.prepared.fingerprint() == "e9fafd82ba8428b78039767931b3fe4ead2b9e5794b40dbb319f8e4a6922eedf"
