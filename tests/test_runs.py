import errno
import functools
import json
import shutil
import signal
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest
from helpers import small_network, start

import keras_heads as kh
from keras_heads import run_folder, runs
from keras_heads.tuning.search import _Heads

FIXTURES = Path(__file__).parent / "fixtures"
CHOICES = {"loss": "noisy-softmax", "epochs": 6, "augment": "affine", "companions": "auto"}


@pytest.fixture
def source(digits, tmp_path):
    np.savez(tmp_path / "d.npz", x=digits[0], y=digits[1])
    return tmp_path / "d.npz"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_run_resumes_to_the_unbroken_result(how, source, tmp_path, caplog):
    options = (f"--{name}={value}" for name, value in CHOICES.items())
    hear_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    process = start("train", source, "--out", tmp_path / "a", *options, preexec_fn=hear_ctrl_c)
    next(line for line in process.stderr if line.startswith("Epoch 3"))
    process.send_signal(how)
    process.communicate()
    assert process.returncode != 0
    assert not (tmp_path / "a" / "metrics.json").exists()
    with pytest.raises(FileExistsError, match="interrupted run"):
        kh.run(source, tmp_path / "a", epochs=1)
    with caplog.at_level("INFO", "keras_heads"):
        resumed = kh.run(source, tmp_path / "a", **CHOICES)
    assert "Resuming after epoch" in caplog.text
    unbroken = kh.train(source, **CHOICES)
    assert resumed.metrics["history"] == unbroken.history
    assert all(map(np.array_equal, resumed.model.get_weights(), unbroken.model.get_weights(), strict=True))


def test_a_full_disk_keeps_the_old_run_and_the_new_epochs(source, tmp_path, monkeypatch):
    old = kh.run(source, tmp_path / "a", backbone=small_network())

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(runs, "write_report", full)
        kh.run(source, tmp_path / "a", epochs=1, overwrite=True)
    assert kh.Run(tmp_path / "a").metrics == old.metrics
    assert kh.Run(tmp_path / "a").model.count_params() == old.model.count_params()
    monkeypatch.setattr(kh.Classifier, "fit", None)  # the finished epoch is not trained again
    assert kh.run(source, tmp_path / "a", epochs=1, overwrite=True).metrics["best_epoch"] == 1


@pytest.mark.parametrize("renames", range(5))
def test_death_while_replacing_leaves_one_whole_run(renames, tmp_path, monkeypatch):
    def publish(text):
        with run_folder.working(tmp_path, {}, True) as work, run_folder.publishing(work) as draft:
            for name in run_folder.FILES:
                (draft / name).write_text(text)

    publish("old")
    left, rename = iter(range(renames)), Path.rename

    def dying(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return rename(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", dying)
        publish("new")
    run_folder.recover(tmp_path)
    assert {(tmp_path / name).read_text() for name in run_folder.FILES} == {"new" if renames else "old"}


def test_two_processes_cannot_write_one_folder(source, tmp_path):
    with run_folder.working(tmp_path / "a", {}, False), pytest.raises(OSError, match="Another process"):
        kh.run(source, tmp_path / "a")


def test_an_interrupted_search_resumes_and_its_best_score_is_the_models(source, tmp_path, monkeypatch):
    backbone, calls, train = small_network(), [], _Heads.train

    def counted(self, recipe):
        calls.append(recipe)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return train(self, recipe)

    monkeypatch.setattr(_Heads, "train", counted)
    with pytest.raises(KeyboardInterrupt):
        kh.tune(source, tmp_path / "a", backbone=backbone, trials=5)
    with pytest.raises(FileExistsError, match="other data or settings"):
        kh.tune(source, tmp_path / "a", backbone=backbone, trials=5, space={"loss": "arcface"})
    run = kh.tune(source, tmp_path / "a", backbone=backbone, trials=5)
    assert (len(calls), len(run.metrics["trials"])) == (6, 5)
    accuracy = kh.Run(run.folder).model.evaluate(kh.data.load(source).validation, verbose=0)[1]
    assert run.metrics["trials"][0]["accuracy"] == pytest.approx(accuracy)


def test_a_search_over_networks(source, tmp_path):
    run = kh.tune(source, tmp_path / "a", trials=2, epochs=1, space={"scales": None})
    assert run.metrics["trials"][0]["accuracy"] == pytest.approx(run.metrics["validation"]["accuracy"])
    assert len(run.metrics["history"]) == 1


def test_what_format_1_stored_still_opens(digits, tmp_path):
    """The fixtures come from `fixtures/make.py`. Never make them again: add new ones beside them."""
    stored = shutil.copytree(FIXTURES / "format1", tmp_path / "stored")
    expected = json.loads((stored / "expected.json").read_text())
    x, y = digits[0][:4], digits[1][:4]
    model = keras.saving.load_model(stored / "model.keras")
    np.testing.assert_allclose(model.predict(x, verbose=0), expected["model"], atol=1e-5)
    assert int(model.optimizer.iterations) == 19
    model.train_on_batch(x, y)
    assert len(kh.Run(stored / "run").model.trainable_weights) == 2
    np.testing.assert_allclose(kh.Run(stored / "run").model.predict(x, verbose=0), expected["run"], atol=1e-5)
    hypermodel = kh.tuning.HyperClassifier(stored / "backbone.keras", 10, pretrained=False, scales=None)
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", 1, directory=stored, project_name="tuner")
    np.testing.assert_allclose(tuner.get_best_models()[0].predict(x, verbose=0), expected["tuner"], atol=1e-5)
