import pytest


@pytest.fixture
def undrawn(monkeypatch):
    """Builds a report's figures but does not render them, which is most of a report's time."""
    monkeypatch.setattr("hpcnas.report.page._png_and_pdf", lambda figure: (b"a PNG", b"a PDF"))
