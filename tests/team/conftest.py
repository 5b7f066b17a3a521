from support.delivering import cli  # noqa: F401
