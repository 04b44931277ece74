"""The default space with the no-search peer's network as its only start, to show what a search discovers.

Pass `-- --space benchmarks.suite.discovery:FromPeer` to the suite.
"""

from hpcnas.architecture import parse
from hpcnas.spaces.default import DefaultSpace

_PEER = parse("convbn(32,pool=2) convbn(64,pool=2) res convbn(128,pool=2) res regionmax").layers


class _PeerDesign:
    def layers(self, shape, last_width):
        return [layer.widened(last_width / 128) for layer in _PEER]


class FromPeer(DefaultSpace):
    def starting_networks(self):
        return [*filter(None, [self.widest(_PeerDesign())])]

    def other_families(self):
        return []
