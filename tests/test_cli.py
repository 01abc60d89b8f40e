import csv
import io
import json
import platform
import subprocess
import sys

import pytest
from click.testing import CliRunner
from helpers import photo_folder, picture, small_network, start

from keras_heads.cli import main

SERVE = """
import sys, tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
digits = load_digits()
_, x, _, y = train_test_split(digits.images, digits.target, test_size=0.2, stratify=digits.target, random_state=0)
model = tf.saved_model.load(sys.argv[1])
print((model.serve((x[..., None] * 255 / 16).round().astype("float32")).numpy().argmax(1) == y).mean())
assert "keras_heads" not in sys.modules
"""


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_digits_to_a_saved_model_without_chatter(tmp_path):
    process = start("train", "digits", cwd=tmp_path)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert all(line.startswith(("10 classes", "Epoch", "Saving")) for line in errors.splitlines()), errors
    folder = tmp_path / "saved_models" / "digits"
    assert {path.name for path in folder.iterdir()} == {"model.keras", "saved_model", "metrics.json", "report.html"}
    accuracy = json.loads((folder / "metrics.json").read_text())["test"]["accuracy"]
    assert accuracy >= 0.98
    assert f"test accuracy {accuracy:.2%}" in output
    served = subprocess.run([sys.executable, "-c", SERVE, folder / "saved_model"], capture_output=True, check=True)
    assert float(served.stdout) == accuracy


def test_help_does_not_import_keras():
    output, errors = start("train", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    assert "--backbone" in output
    assert "click" in errors
    assert "numpy" not in errors


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs TensorFlow's x86 build")
@pytest.mark.parametrize(("chosen", "on"), [({}, True), ({"TF_ENABLE_ONEDNN_OPTS": "0"}, False)])
def test_onednn_is_on_unless_the_user_says_otherwise(chosen, on, tmp_path, monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    process = start("train", tmp_path, "--verbose", env={"TF_CPP_MIN_LOG_LEVEL": "0", **chosen}, cwd=tmp_path)
    assert ("oneDNN custom operations are on" in process.communicate()[1]) == on


@pytest.fixture
def photos(tmp_path):
    small_network((16, 16, 3)).save(tmp_path / "backbone.keras")
    return photo_folder(tmp_path / "photos", ["=cmd()", 'a "b", c', "猫"]), "--backbone", tmp_path / "backbone.keras"


def test_train_then_predict_and_never_overwrite(photos, tmp_path):
    out = tmp_path / "run"
    assert invoke("train", *photos, "--out", out).exit_code == 0
    (out / "notes.txt").write_text("mine")
    assert invoke("export", out, "--format", "litert").stdout.startswith("Wrote")
    before = (out / "metrics.json").read_text()
    refused = invoke("train", *photos, "--out", out, "--loss", "squared_hinge")
    assert (refused.exit_code, (out / "metrics.json").read_text()) == (1, before)
    assert "--overwrite" in refused.stderr
    assert invoke("train", *photos, "--out", out, "--loss", "nope", "--overwrite").exit_code == 1
    assert (out / "metrics.json").read_text() == before
    assert invoke("train", *photos, "--out", out, "--loss", "squared_hinge", "--overwrite").exit_code == 0
    assert json.loads((out / "metrics.json").read_text())["recipe"]["loss"] == "squared-hinge"
    assert (out / "notes.txt").read_text() == "mine"
    assert not (out / "model.tflite").exists()

    new = tmp_path / "new"
    new.mkdir()
    (new / "1 broken.jpg").touch()
    for label in range(3):
        picture(label, 77, (50, 30)).save(new / f"{label}é.png")
    result = invoke("predict", out, new)
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["label"] for row in rows] == ["'=cmd()", 'a "b", c', "猫"]
    assert (rows[0]["path"], float(rows[0]["probability"]) > 0.5) == (str(new / "0é.png"), True)
    assert "1 broken.jpg: the file is empty" in result.stderr
    assert invoke("predict", out, new / "1 broken.jpg").exit_code == 1


def test_compare_and_tune(photos, tmp_path):
    compared = invoke("compare", *photos, "--recipes", "squared-hinge", "--seeds", 2, "--plot", tmp_path / "p.png")
    assert "no clear difference" in compared.stdout
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert invoke("tune", *photos, "--trials", 3, "--loss", "softmax", "--out", tmp_path / "run").exit_code == 0
    trials = json.loads((tmp_path / "run" / "metrics.json").read_text())["trials"]
    assert [trial["choices"]["loss"] for trial in trials] == ["softmax"] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "missing"], "no file or folder missing"),
        (["train", "digits", "--loss", "hinge"], "choose one of softmax"),
        (["train", "digits", "--backbone", "resnet"], "Unknown backbone"),
        (["train", "digits", "--companions", "conv9"], "no layer called 'conv9'"),
        (["train", "digits", "--loss-option", "alpha=1"], "does not take"),
        (["train", "digits", "--epochs", "0"], "must be positive"),
        (["train", "digits", "--freeze", "9"], "has 3 layers"),
        (["predict", ".", "x.png"], "holds no finished run"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke(*arguments)
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert message in result.stderr.splitlines()[-1]
    assert not list(tmp_path.glob("saved_models/*"))
