from tests.searching import search  # noqa: F401
