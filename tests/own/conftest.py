from support.commands import folder  # noqa: F401 (a fixture)
