"""Finds a backbone's files: in a folder, in the Hugging Face cache, or else on the Hub."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from hpcnas.errors import InputError
from hpcnas.runs import saved_model
from hpcnas.runs.info import Provenance

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
_CARD = "README.md"
_LONGEST_WAIT_S = 24 * 3600
_CURE = "Fetch it where there is a network, with python -m hpcnas data DATA --pretrained"


@dataclass(frozen=True)
class Files:
    """The folder that holds a backbone, under the name that the user gave."""

    name: str
    folder: Path
    revision: str = ""

    @property
    def is_own_model(self) -> bool:
        """Whether it is a model that hpcnas has saved."""
        return (self.folder / saved_model.CARD).is_file()

    def provenance(self) -> Provenance:
        """Reads the files, for their checksums and the licence that the model card names."""
        own = saved_model.CARD, saved_model.WEIGHTS
        checksums, card = {}, self.folder / _CARD
        for name in own if self.is_own_model else (CONFIG, WEIGHTS, PREPROCESSOR):
            if (self.folder / name).is_file():
                with (self.folder / name).open("rb") as file:
                    checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
        text = card.read_text("utf-8-sig", "replace") if card.is_file() else ""
        header = re.match(r"---\s*\n(.*?)\n---", text, re.DOTALL)
        licence = header and re.search(r"^license:[\s\-\"']*([\w.\-]+)", header[1], re.MULTILINE)
        return Provenance(self.name, self.revision, licence[1] if licence else "", checksums)


def locate(name: str) -> Files:
    """Returns the files of a folder or a name on the Hub. It downloads only what the cache lacks."""
    path = Path(name)
    if path.is_dir():
        files = Files(name, saved_model.find(path.resolve()))
        for needed in () if files.is_own_model else (CONFIG, WEIGHTS):
            if not (path / needed).is_file():
                raise InputError(
                    f"--pretrained {name} has no {needed}. A backbone's folder holds {CONFIG} and {WEIGHTS}, "
                    "or a model that hpcnas has trained"
                )
        return files
    if path.exists() or not re.fullmatch(r"\w[\w.\-]*(/\w[\w.\-]*)?", name):
        raise InputError(f"--pretrained {name} is neither a folder nor a name such as facebook/dinov2-small")
    return _cached(name) or _downloaded(name)


def _cached(name: str) -> Files | None:
    from huggingface_hub import try_to_load_from_cache

    found = [try_to_load_from_cache(name, file) for file in (CONFIG, WEIGHTS)]
    if not all(isinstance(file, str) for file in found):
        return None
    snapshot = Path(str(found[0])).parent
    # Another library may have fetched only those two, and the pixels' scale would then be a guess.
    has_scale = b"pretrained_cfg" in (snapshot / CONFIG).read_bytes()
    was_asked_for = try_to_load_from_cache(name, PREPROCESSOR) is not None
    return Files(name, snapshot, snapshot.name) if has_scale or was_asked_for else None


def _downloaded(name: str) -> Files:
    """Fetches the weights last, so that their presence shows that nothing else is left to fetch."""
    import json

    from huggingface_hub import constants, errors, hf_hub_download

    from hpcnas.pretrained.layouts import layout_of

    # Sites behind a mirror set these to decades, which is more than a socket can be told to wait.
    for timeout in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, timeout, min(getattr(constants, timeout), _LONGEST_WAIT_S))
    try:
        config = Path(hf_hub_download(name, CONFIG))
        settings = json.loads(config.read_bytes())
        layout_of(settings).block(settings)  # before a long download
        for file in (_CARD, *[PREPROCESSOR] * ("pretrained_cfg" not in settings), WEIGHTS):
            try:
                hf_hub_download(name, file, revision=config.parent.name)
            except errors.RemoteEntryNotFoundError:
                if file == WEIGHTS:
                    raise
    except errors.GatedRepoError:
        reason = "its publisher must grant access first. Ask on its page, and log in with `hf auth login`"
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        reason = "there is no such folder, and no such model on the Hugging Face Hub"
    except errors.RemoteEntryNotFoundError:
        reason = f"it lacks {CONFIG} or {WEIGHTS}. Weights are read only as safetensors"
    except errors.LocalEntryNotFoundError:
        reason = f"it is not in the cache, and the Hub cannot be reached or does not serve it. {_CURE} {name}"
    except InputError as error:
        reason = str(error)
    except Exception as error:  # a broken connection, a full disk and a damaged file all have their own types
        reason = f"it could not be fetched ({error!r})"
    else:
        return Files(name, config.parent, config.parent.name)
    raise InputError(f"cannot use --pretrained {name}: {reason}")
