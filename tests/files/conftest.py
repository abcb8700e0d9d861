from tests.report.conftest import program

__all__ = ["program"]
