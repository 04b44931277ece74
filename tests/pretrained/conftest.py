import pytest

from tests.backbones import KINDS, write_backbone


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny backbone of each kind."""
    root = tmp_path_factory.mktemp("backbones")
    return {kind: str(write_backbone(root / kind, kind)) for kind in KINDS}
