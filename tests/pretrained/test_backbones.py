"""Backbones compute what their publishers' code does, and wrong files get a clear error."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hpcnas.architecture import Architecture, Task
from hpcnas.data.scaling import Scaling, Tails
from hpcnas.errors import InputError
from hpcnas.pretrained.backbones import load
from hpcnas.pretrained.files import locate
from hpcnas.training.backend import detect
from hpcnas.training.network import Network
from hpcnas.training.variables import Variables
from tests.backbones import KINDS
from tests.launching import hpcnas

# The first and last features of `picture`, as transformers and timm compute them: see record_features.py.
EXPECTED = json.loads(Path(__file__).with_name("features.json").read_text())
PUBLISHED = [name for name in EXPECTED if "/" in name]
SCALING = Scaling((90.0, 120.0, 150.0), (40.0, 50.0, 60.0))


def picture(height, width):
    y, x, channel = np.indices((height, width, 3))
    return np.round(127 + 127 * np.sin(x / (3 + channel) + y * y / (90 + 50 * channel)))[None]


def assert_features(name, source):
    backbone, expected = load(locate(source)), EXPECTED[name]
    x = np.float32((picture(*expected["size"]) - SCALING.mean) / SCALING.std)
    architecture = Architecture((backbone.block,))
    variables = Variables(architecture, Task(x.shape[1:], 2), with_output=False)
    weights = backbone.weights_for(SCALING, layer=0)
    assert weights.keys() == variables.all.keys() and not variables.mismatch(weights)
    embed = detect().jit(lambda own, x: Network(architecture, 2).apply(own, x, method="embed"))
    features = np.asarray(embed(variables.nested(weights), x))[0]
    found, wanted = [*features[:8], *features[-8:]], expected["features"]
    np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max())


@pytest.mark.parametrize("kind", KINDS)
def test_each_layout_gives_its_publishers_features(tiny, kind):
    assert_features(kind, tiny[kind])


@pytest.mark.skipif(not os.environ.get("HPCNAS_TEST_HUB"), reason="downloads; set HPCNAS_TEST_HUB=1")
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_weights_give_their_publishers_features(name):
    assert_features(name, name)
    origin = locate(name).provenance()
    assert origin.licence == "apache-2.0" and len(origin.revision) == 40


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
@pytest.mark.parametrize("is_deep", [False, True])
def test_any_channels_become_the_backbones_colours(tiny, channels, is_deep):
    backbone, tails = load(locate(tiny["vit"])), (Tails(-3, 3),) * channels if is_deep else None
    weights = backbone.weights_for(Scaling((100.0,) * channels, (50.0,) * channels, tails))
    kernel, bias = weights["1.colours.kernel"][0, 0], weights["1.colours.bias"]
    assert (kernel.sum(1) > 0).all(), "a band is left out"
    is_on_common_scale = channels in (1, 3) and not is_deep
    expected = (200 - np.array(backbone.scaling.mean)) / backbone.scaling.std if is_on_common_scale else 2
    np.testing.assert_allclose(np.full(channels, 2) @ kernel + bias, expected, atol=1e-5)


def _configured(**changes):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return change


def _cut_short(folder):
    os.truncate(folder / "model.safetensors", 5000)


def _lacking_a_tensor(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["layernorm.bias"]
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_cut_short, "damaged or cut short"),
        (_lacking_a_tensor, "layernorm.bias"),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            "has no model.safetensors",
        ),
        (lambda folder: (folder / "config.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "config.json").write_text("[]"), "do not hold the network"),
        (_configured(model_type="bert"), "bert, is not supported"),
        (_configured(use_swiglu_ffn=True), "use_swiglu_ffn"),
        (_configured(mlp_ratio=3), "do not have the sizes"),
        (_configured(num_attention_heads=3), "multiple of its heads"),
        (_configured(patch_size=0), "do not hold the network"),
    ],
)
def test_a_wrong_folder_is_refused(tiny, tmp_path, damage, message):
    damage(folder := shutil.copytree(tiny["dinov2"], tmp_path / "copy"))
    with pytest.raises(InputError, match=message):
        load(locate(str(folder)))


def test_a_config_with_a_byte_order_mark_and_weights_of_half_precision_are_read(tiny, tmp_path):
    import ml_dtypes

    folder = shutil.copytree(tiny["dinov2"], tmp_path / "copy")
    (folder / "config.json").write_text((folder / "config.json").read_text(), "utf-8-sig")
    halved = {
        name: own.astype(ml_dtypes.bfloat16) for name, own in load_file(folder / "model.safetensors").items()
    }
    save_file(halved, folder / "model.safetensors")
    found, expected = (load(locate(str(own))).weights["1.qkv_kernel"] for own in (folder, tiny["dinov2"]))
    np.testing.assert_allclose(found, expected, rtol=0.01)


@pytest.fixture
def hub(tiny, tmp_path):
    """Serves one model as the Hub does. Gives the environment that uses it, and the paths that were asked."""
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            file, is_known = Path(tiny["vit"], Path(self.path).name), self.path.startswith("/lab/tiny/")
            content = file.read_bytes() if is_known and file.exists() else b""
            self.send_response(200 if content else 404)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": file.stem, "Content-Length": len(content)}
            if not content:
                headers["X-Error-Code"] = "EntryNotFound" if is_known else "RepoNotFound"
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        home = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub"), "no_proxy": "127.0.0.1"}
        yield home | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}, asked
        server.shutdown()


def test_the_data_command_fetches_once_and_a_wrong_name_or_no_network_gives_one_message(hub, stripes):
    env, asked = hub

    def fetch(name, status=0, **more):
        return hpcnas("data", stripes, "--pretrained", name, status=status, env=env | more)

    assert "cannot be reached" in fetch("lab/tiny", 2, HF_HUB_OFFLINE="1")[1]
    assert "no such model" in fetch("lab/tinny", 2)[1]
    endless = dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), "1500000000")
    assert "revision aaaaaaaaaaaa, licence mit" in fetch("lab/tiny", **endless)[0]
    asked.clear()
    assert "licence mit" in fetch("lab/tiny")[0] and not asked
    for file in Path(env["HF_HUB_CACHE"]).rglob("preprocessor_config.json"):  # as another library leaves it
        file.unlink()
    fetch("lab/tiny")
    assert any(path.endswith("preprocessor_config.json") for path in asked)
