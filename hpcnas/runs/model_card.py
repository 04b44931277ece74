"""`model.json`, which says what a saved network is and how images become its input."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hpcnas.data import Preprocessing
from hpcnas.data.scaling import Scaling, Tails
from hpcnas.data.store import read_preprocessing


@dataclass(frozen=True)
class Member:
    """One network of an ensemble, whose logits are the mean of its members' logits."""

    architecture: str
    temperature: float  # as that of a `ModelCard`. It also holds the member's share.


@dataclass(frozen=True)
class ModelCard:
    """Holds everything about a saved model but its weights."""

    architecture: str
    """The network's text. For an ensemble, its members' texts with a + between them."""
    class_names: list[str]
    preprocessing: Preprocessing
    scaling: Scaling
    blocks: dict[str, str] = field(default_factory=dict)
    """The module of each block that is not built in, by the block's word. It is named, never imported."""
    temperature: float = 1.0
    """What the output layer's weights have been divided by, to calibrate the probabilities."""
    members: tuple[Member, ...] = ()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.preprocessing.shape

    def networks(self) -> dict[str, ModelCard]:
        """Returns the card of each network, by the prefix of its weights' names."""
        return {
            member_prefix(number): replace(self, members=(), **vars(member))
            for number, member in enumerate(self.members)
        } or {"": self}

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
            temperature=content.get("temperature", 1.0),
            members=tuple(Member(**member) for member in content.get("members", ())),
        )


def member_name(number: int) -> str:
    """Returns a member's name in an ensemble's Flax module."""
    return f"member{number}"


def member_prefix(number: int) -> str:
    """Returns the start of the names of a member's weights in an ensemble."""
    return f"{member_name(number)}."


def with_prefix[T](prefix: str, weights: dict[str, T]) -> dict[str, T]:
    """Returns the weights of one network of a model, under the names that they have in that network."""
    return {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}
