from support.delivering import cli  # noqa: F401
from support.diagnosing import explain, library  # noqa: F401
