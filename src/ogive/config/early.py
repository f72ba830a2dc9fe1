"""The name that `cli/backtest.py` calls. Making a `Job` is the only check of a config."""


def check_job(request: object, reads: bool = True) -> None:
    """Do nothing."""
