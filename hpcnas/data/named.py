"""Lists the data sets that are known by name, and downloads them."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path

from hpcnas.data import cache
from hpcnas.errors import InputError

_KERAS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_TORONTO = "https://www.cs.toronto.edu/~kriz/"


@dataclass(frozen=True)
class Named:
    """Describes a public data set, and where to get it."""

    shape: tuple[int, int, int]
    classes: int
    files: dict[str, str]
    """The published SHA-256 of each file."""
    mirrors: tuple[str, ...] = ()
    """The addresses to download from, in the order in which they are tried."""
    class_names: tuple[str, ...] = ()
    """The names of the classes, if the files hold none."""


NAMED = {
    # It is inside the package, so it is never downloaded. Its checksum serves as the cache's key.
    "sample": Named(
        (28, 28, 1),
        10,
        {"fashion-mnist-sample.npz": "c559df763d048af96be2613e90aefe5081dffb9ad052c590c1c0c9499afad8b1"},
    ),
    "mnist": Named(
        (28, 28, 1),
        10,
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
    ),
    "fashion-mnist": Named(
        (28, 28, 1),
        10,
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
        (_KERAS, "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"),
        (
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
    "cifar10": Named(
        (32, 32, 3),
        10,
        {"cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"},
        (_KERAS, _TORONTO),
    ),
    "cifar100": Named(
        (32, 32, 3),
        100,
        {"cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"},
        (_KERAS, _TORONTO),
    ),
}


def fetch(name: str) -> Path:
    """Returns the data set's file, or its folder if it has several, after downloading what is missing."""
    files = NAMED[name].files
    if name == "sample":
        folder = Path(__file__).parent / "sample"
    else:
        folder = cache.root() / "downloads" / name
        for file in files:
            _download(name, file, folder)
    return folder if len(files) > 1 else folder / next(iter(files))


def _download(name: str, file: str, folder: Path) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    checksum = f"sha256:{NAMED[name].files[file]}"
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=20)
    failures = []
    for mirror in NAMED[name].mirrors:
        try:
            pooch.retrieve(mirror + file, checksum, file, folder, downloader=downloader)
            return
        except ValueError:
            failures.append(f"{mirror}{file} (wrong checksum)")
        except OSError as error:
            failures.append(f"{mirror}{file} ({error.strerror or type(error).__name__})")
    raise InputError(
        f"Cannot download {name} from {' or '.join(failures)}. Run `python -m hpcnas data {name}` on a node "
        f"with internet access, or put {', '.join(NAMED[name].files)} in {folder}."
    )
