"""`model.json`, which says what a saved network is and how images become its input."""

from dataclasses import asdict, dataclass, field
from typing import Any

from hpcnas.data import Preprocessing
from hpcnas.data.scaling import Scaling, Tails
from hpcnas.data.store import read_preprocessing


@dataclass(frozen=True)
class ModelCard:
    architecture: str
    class_names: list[str]
    preprocessing: Preprocessing
    scaling: Scaling
    blocks: dict[str, str] = field(default_factory=dict)
    """The module of each block that is not built in, by the block's word. It is named, never imported."""

    def to_json(self) -> dict[str, Any]:
        """Returns the content of model.json, less its format version."""
        content = asdict(self) | {"preprocessing": self.preprocessing.to_json()}
        return content | content.pop("scaling")

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> ModelCard:
        """Reads the content of a model.json of any format."""
        tails = tuple(Tails(*tail) for tail in content.get("tails") or ()) or None
        return cls(
            content["architecture"],
            content["class_names"],
            read_preprocessing(content["preprocessing"]),
            Scaling(tuple(content["mean"]), tuple(content["std"]), tails),
            content.get("blocks", {}),
        )
