"""The entries of metrics.json that say which rows were scored. `ogive compare` reads them."""

from collections.abc import Sequence
from typing import Any

from ogive.data import Prepared, digest
from ogive.predict import HeldOut


def of_run(data: Prepared, held_out: HeldOut | None) -> dict[str, str]:
    """Hash all the outcomes, the test rows and the validation rows. A model's inputs and scaling play no part."""
    fingerprints = {"fingerprint/data": data.outcomes_digest}
    if test := data.test:
        marks = test.weight, test.censored, test.exposure
        fingerprints["fingerprint/test"] = digest(test.rows, test.truth, test.step, data.codec.spec.gap, *marks)
    if held_out:
        keys, weight = held_out.index.cpu().numpy(), held_out.weight.cpu().numpy()
        fingerprints["fingerprint/val"] = digest(data.outcomes_digest, data.codec.spec.gap, keys, weight)
    return fingerprints


def of_backtest(runs: Sequence[dict[str, Any]]) -> dict[str, str]:
    """Join the fingerprints that the metrics of all of a backtest's runs have."""
    shared = [key for key in runs[0] if key.startswith("fingerprint/") and all(key in run for run in runs)]
    return {key: digest([run[key] for run in runs]) for key in shared}
