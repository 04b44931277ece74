"""Searches on a simulated cluster. The backbones' jobs really run, and new networks get a chosen score."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

import hpcnas
from hpcnas import data
from hpcnas.architecture import parse
from hpcnas.cluster.devices import own_cores
from hpcnas.config.resolving import resolve
from hpcnas.errors import InputError, Stopped
from hpcnas.pretrained.backbones import load
from hpcnas.pretrained.files import locate
from hpcnas.pretrained.jobs import FeatureJob, TuningJob
from hpcnas.pretrained.planning import RacePolicy
from hpcnas.pretrained.space import network
from hpcnas.runs.summary import summarise
from hpcnas.training import kept_arrays
from hpcnas.training.backend import detect, for_gpu
from hpcnas.training.job import FullJob, ScoringJob, TrainingJob
from hpcnas.training.recipes import RECIPES
from hpcnas.training.trainer import Trainer
from hpcnas.training.variables import Variables
from hpcnas.workflow.loading import load_data
from hpcnas.workflow.pretrained_start import pretrained_start
from tests.launching import rows
from tests.outputs.saving import saved  # noqa: F401
from tests.simulating import modelled


@pytest.fixture(scope="module")
def trainer(stripes):
    return Trainer(data.prepare(stripes), detect())


class Cluster:
    """Runs jobs. A backbone takes `image_s` for each image, and fine-tuning is cut to a few real steps."""

    def __init__(self, trainer, scratch, image_s=0.2, stops_at=None):
        self.trainer, self.scratch, self.image_s, self.stops_at = trainer, scratch, image_s, stops_at
        self.embedded, self.tunings = [], []

    def __call__(self, job):
        if not (job.pretrained or (isinstance(job, ScoringJob) and "vit(" in job.architecture)):
            return replace(modelled(job), fitness=self.scratch, accuracy=self.scratch)
        if isinstance(job, TrainingJob):
            self.tunings.append(job)
            return replace(modelled(job), fitness=0.99 if "rank" in job.architecture else 0.9)
        if not isinstance(job, FeatureJob):
            return replace(self.trainer.run(job), train_s=1, compile_s=0, validate_s=0)
        if self.stops_at and len(self.embedded) > self.stops_at:
            raise Stopped("pretended")
        images = job.images[: int(min(max(job.max_s / self.image_s, job.least), 1e9))]
        self.embedded += [(job.architecture, image) for image in images]
        outcome = self.trainer.run(replace(job, images=images, deadline_s=None, least=len(images)))
        return replace(outcome, step_s=self.image_s, train_s=len(images) * self.image_s, compile_s=0)


def test_a_frozen_backbone_wins_survives_a_stop_and_is_saved_whole(search, trainer, tiny, tmp_path):
    folder = shutil.copytree(tiny["dinov2"], tmp_path / "backbone")
    cluster, flags = Cluster(trainer, 0.4, stops_at=400), {"time": 300, "pretrained": [str(folder)]}
    with pytest.raises(Stopped):
        search(2, cluster, **flags)
    (folder / "preprocessor_config.json").write_text("{}")
    with pytest.raises(InputError, match="have changed"):
        search(2, cluster, **flags)
    (folder / "preprocessor_config.json").unlink()
    cluster.stops_at = None
    run = search(2, cluster, **flags)
    history, winner = run.history, run.history.finished("final")[run.history.winner]
    assert winner.pretrained == str(folder) and history.elapsed_s < 300 and not cluster.tunings
    assert history.searched.at_s < history.plan.search_until_s
    assert len(cluster.embedded) - len(set(cluster.embedded)) <= 32, "more than a slice was computed again"
    assert run.info.pretrained[0].licence == "mit" and rows(run.path / "pretrained.csv")
    assert not (run.path / "weights").exists()

    shutil.rmtree(folder)
    assert_saved_whole(run, trainer, tmp_path)


def test_a_head_on_fourier_features_can_win(search, trainer, tiny, tmp_path):
    def favouring_it(job):
        outcome = cluster(job)
        return replace(outcome, loss=0.0) if "fourier" in job.architecture else outcome

    cluster = Cluster(trainer, 0.4)
    run = search(2, favouring_it, time=300, pretrained=[tiny["dinov2"]])
    assert "fourier=8192" in run.history.finished("final")[run.history.winner].architecture
    assert f"fitted to {len(trainer.data.train)} images" in summarise(run)
    assert_saved_whole(run, trainer, tmp_path)


@pytest.mark.parametrize("given", [{"pareto": True}, {"max_latency": "20ms"}, {"max_params": 100_000}])
def test_a_frozen_backbone_can_win_where_cost_matters(search, trainer, tiny, given):
    history = search(2, Cluster(trainer, 0.4), time=600, pretrained=[tiny["dinov2"]], **given).history
    winner = history.finished("final")[history.winner]
    assert winner.pretrained and winner.params <= given.get("max_params", winner.params)


def test_more_time_refits_a_head_that_had_only_a_part_of_the_images(search, trainer, tiny, monkeypatch):
    monkeypatch.setattr("hpcnas.workflow.race.RacePolicy", lambda: RacePolicy(screened_without_clock=30))
    monkeypatch.setattr("hpcnas.pretrained.backbones.Pretrained.sizes", lambda *_: [(8, 8)])
    cluster, flags = Cluster(trainer, 0.4, image_s=1), {"pretrained": [tiny["dinov2"]]}

    def images_of_heads(time):
        finals = search(2, cluster, time=time, **flags).history.succeeded("final")
        return [final.steps for final in finals if final.is_fitted_head]

    (first,) = images_of_heads(250)
    assert first < len(trainer.data.train) and images_of_heads(1500) == [first, len(trainer.data.train)]


def test_a_backbone_keeps_its_batch_on_a_cpu_with_the_memory_for_it(trainer, monkeypatch):
    def batch(gigabytes):
        monkeypatch.setattr(trainer, "memory_bytes", gigabytes * 1e9)
        return trainer.batch_for(FullJob(text, replace(RECIPES["default"], batch=64), 1), parse(text))

    text = "resize(224,224) resnet(2,tune=2)"
    assert batch(16) == 64 and batch(1) < 16


def assert_saved_whole(run, trainer, tmp_path):
    model, images = hpcnas.load(run.path), trainer.data.images[trainer.data.test]
    written = [[float(row[f"p_{name}"]) for name in "012"] for row in rows(run.path / "test-predictions.csv")]
    np.testing.assert_allclose(model.probabilities(images), written, atol=2e-3)
    assert run.history.finished("test")[run.history.winner].accuracy > 0.8
    model.export_onnx(tmp_path / "model.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], {"images": images})
    np.testing.assert_allclose(found[0], written, atol=2e-3)


def test_new_networks_that_lead_keep_the_budget(search, trainer, tiny, tmp_path):
    folder = shutil.copytree(tiny["dinov2"], tmp_path / "blind")
    tensors = load_file(folder / "model.safetensors")
    tensors["embeddings.patch_embeddings.projection.weight"] *= 0
    save_file(tensors, folder / "model.safetensors")
    history = search(2, Cluster(trainer, 0.9), time=300, pretrained=[str(folder)]).history
    assert not history.raced.pretrained_leads and not any(
        final.pretrained for final in history.begun("final")
    )
    assert max(trial.finished_s for trial in history.succeeded("features")) < 0.1 * 300


def test_with_time_to_spare_the_best_way_to_fine_tune_is_trained_from_a_fitted_head(search, trainer, tiny):
    cluster = Cluster(trainer, 0.4, image_s=0.01)
    history = search(2, cluster, time=3000, pretrained=[tiny["dinov2"]], baseline="gap").history
    trials = [job for job in cluster.tunings if isinstance(job, TuningJob)]
    assert len(trials) == 3 and len({job.max_train_s for job in trials}) == 1
    assert all("pretrained-" in job.start_from for job in cluster.tunings)
    first, second, *_ = (entry for entry in history.finalists if entry.needed)
    assert "rank=8" in first.architecture and second.role == "baseline"


@pytest.mark.parametrize(
    ("genes", "moved", "backend"),
    [
        ({"tune": 1, "fourier": 6}, ("1.2.", "1.scale", "1.bias"), detect()),
        ({"tune": 1, "rank": 2}, ("1.2.down", "1.2.up"), for_gpu(0, "float32")),
    ],
)
def test_fine_tuning_moves_only_what_is_tuned(stripes, trainer, tiny, tmp_path, genes, moved, backend):
    text = str(network((8, 8), replace(load(locate(tiny["vit"])).block, **genes)))
    settings = resolve("train", {"data": stripes, "architecture": text, "pretrained": [tiny["vit"]]})
    (tmp_path / "start").write_bytes(pretrained_start(settings, trainer.data).weights)
    files = {"start_from": str(tmp_path / "start"), "save_to": str(tmp_path / "end")}
    assert Trainer(trainer.data, backend).run(TuningJob(text, RECIPES["default"], 10, **files)).status == "ok"
    start, end = map(load_file, files.values())
    changed = {name for name in start if (start[name] != end[name]).any()}
    assert changed == {name for name in start if name.startswith((*moved, "output."))}


def test_lent_cores_score_a_backbone_as_one_core_does(stripes, trainer, tiny, tmp_path):
    text = "resize(8,8) resnet(1,tune=1,width=4)"
    settings = resolve("train", {"data": stripes, "architecture": text, "pretrained": [tiny["timm"]]})
    (tmp_path / "start").write_bytes(pretrained_start(settings, trainer.data).weights)
    files = {"start_from": str(tmp_path / "start"), "save_to": str(tmp_path / "end")}
    helped = trainer.run(FullJob(text, RECIPES["default"], 20, lent=(own_cores(),), **files))
    trainer.run(ScoringJob(text, RECIPES["default"], files["save_to"], str(tmp_path / "alone")))
    assert helped.accuracy > 0.6
    found, expected = (kept_arrays.read(tmp_path / name, "val") for name in ("end", "alone"))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_screening_counts_neither_its_time_nor_its_speed_from_compiling(trainer, monkeypatch, tmp_path):
    def in_batches(*_):
        for _ in range(10):
            clock.append(clock[-1] + (100 if len(clock) == 1 else 1))
            yield np.zeros((4, 8), np.float32)

    monkeypatch.setattr("hpcnas.pretrained.features.in_batches", in_batches)
    monkeypatch.setattr("hpcnas.pretrained.jobs.time", SimpleNamespace(monotonic=lambda: clock[-1]))
    for images, done in ((40, 20), (3, 3)):
        clock, given = [0], {"images": np.arange(images), "least": 1, "save_to": str(tmp_path / "slice")}
        outcome = trainer.run(
            FeatureJob("resize(8,8) reused(0)", RECIPES["default"], weights="", max_s=3, **given)
        )
        assert (outcome.steps, outcome.step_s, outcome.compile_s) == (done, 0.25, 99)


def test_the_train_command_names_a_network_that_takes_the_weights(stripes, trainer, tiny):
    settings = resolve("train", {"data": stripes, "architecture": "resnet(4)", "pretrained": [tiny["timm"]]})
    with pytest.raises(InputError, match=r"resnet\(depth=4,width=4\)"):
        pretrained_start(settings, trainer.data)


def test_an_earlier_model_is_a_backbone_and_is_never_tested_on_its_own_images(saved, tmp_path):  # noqa: F811
    images = np.random.default_rng(0).integers(0, 256, (300, 6, 6, 1), np.uint8)
    earlier = data.from_arrays(images[:150], np.arange(150) % 3)
    folder = saved("convbn(4) res(k=3) dense(5)", dataset=earlier)
    (folder / "best" / "trained-on.bin").write_bytes(earlier.record_of_training(earlier.train))
    np.savez(tmp_path / "new.npz", x_train=images, y_train=np.arange(300) % 2)
    new = load_data(resolve("search", {"data": str(tmp_path / "new.npz"), "pretrained": [str(folder)]}))
    assert np.isin(earlier.train, new.train).all()

    backbone = load(locate(str(folder)))
    text, weights = str(network((6, 6), backbone.block)), backbone.weights_for(new.scaling())
    trainer = Trainer(new, detect())
    assert not Variables(parse(text), trainer.task, with_output=False).mismatch(weights)
    save_file(weights, tmp_path / "weights")
    files = {"weights": str(tmp_path / "weights"), "save_to": str(tmp_path / "features")}
    trainer.run(FeatureJob(text, RECIPES["default"], images=new.test, least=99, **files))
    expected = hpcnas.load(folder).embed(images[new.test])
    np.testing.assert_allclose(load_file(tmp_path / "features")["2.mean"], expected, atol=1e-3)


def test_the_summary_says_if_no_pretrained_network_fitted_in_the_time(search, trainer, tiny):
    run = search(2, Cluster(trainer, 0.3, image_s=3), time=300, pretrained=[str(tiny["dinov2"])])
    assert run.history.raced.too_short and not run.history.raced.pretrained_leads
    assert "too short to train a pretrained network" in summarise(run)
