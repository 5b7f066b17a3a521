from support.diagnosing import explain, library  # noqa: F401
