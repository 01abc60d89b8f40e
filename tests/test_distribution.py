"""Real processes. TensorFlow's workers listen on every interface, so they run in a network namespace."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import small_network, start

import keras_heads as kh

SCRIPT = Path(__file__).parent / "distributed.py"
ISOLATED = ["unshare", "--net", "--map-root-user"]
needs_namespace = pytest.mark.skipif(
    not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*ISOLATED, "true"]).returncode != 0,
    reason="needs unshare and ip, for a network with loopback alone",
)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    subprocess.run([sys.executable, SCRIPT, "alone", folder], check=True)
    return dict(np.load(folder / "weights.npz"))


def check(folder, alone):
    found = dict(np.load(folder / "weights.npz"))
    first, second = found.pop("noise").reshape(2, -1)
    assert not np.allclose(first, second)
    assert len(found) > 30
    for name, weights in found.items():
        np.testing.assert_allclose(weights, alone[name], atol=2e-4 if "solved" in name else 1e-5, err_msg=name)


def two_workers(*command):
    """Run a command as two workers, in which TASK stands for each one's number."""
    lines = ["ip link set lo up"]
    for task in (0, 1):
        config = {
            "cluster": {"worker": ["127.0.0.1:23456", "127.0.0.1:23457"]},
            "task": {"type": "worker", "index": task},
        }
        words = shlex.join([sys.executable, *(str(word).replace("TASK", str(task)) for word in command)])
        lines.append(f"TF_CONFIG={shlex.quote(json.dumps(config))} timeout 240 {words} & p{task}=$!")
    subprocess.run([*ISOLATED, "sh", "-ec", "\n".join([*lines, "wait $p0; wait $p1"])], check=True)


@pytest.mark.xdist_group("distribution")
def test_mirrored_replicas_equal_one_device(alone, tmp_path):
    subprocess.run([sys.executable, SCRIPT, "mirrored", tmp_path], check=True)
    check(tmp_path, alone)


@needs_namespace
@pytest.mark.xdist_group("distribution")
def test_two_workers_equal_one_process(alone, tmp_path):
    two_workers(SCRIPT, "workers", tmp_path)
    check(tmp_path, alone)


@needs_namespace
def test_the_command_as_two_workers_of_which_only_the_chief_writes(digits, tmp_path):
    np.savez(tmp_path / "d.npz", x=digits[0], y=digits[1])
    small_network().save(tmp_path / "b.keras")
    choices = {"backbone": tmp_path / "b.keras", "strategy": "scratch", "epochs": 2, "loss": "center"}
    options = (f"--{name}={value}" for name, value in choices.items())
    two_workers("-m", "keras_heads", "train", tmp_path / "d.npz", "--out", tmp_path / "runTASK", *options)
    assert not (tmp_path / "run1").exists()
    expected = kh.train(tmp_path / "d.npz", **choices).model.predict(digits[0], verbose=0)
    np.testing.assert_allclose(kh.Run(tmp_path / "run0").model.predict(digits[0], verbose=0), expected, atol=2e-3)


def test_a_killed_tuner_worker_loses_only_its_own_trial(digits, tmp_path):
    np.savez(tmp_path / "d.npz", x=digits[0], y=digits[1])
    small_network().save(tmp_path / "b.keras")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        oracle = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(free.getsockname()[1])}
    command = ("tune", tmp_path / "d.npz", "--backbone", tmp_path / "b.keras", "--trials", 6, "--out", tmp_path / "run")
    processes = [start(*command, env={**oracle, "KERASTUNER_TUNER_ID": name}) for name in ("chief", "tuner0")]
    try:
        next(line for line in processes[1].stderr if line.startswith("Trial 1"))
        processes[1].kill()
        processes.append(start(*command, env={**oracle, "KERASTUNER_TUNER_ID": "tuner1"}))
        for process in processes[::2]:
            errors = process.communicate(timeout=240)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    metrics = kh.Run(tmp_path / "run").metrics
    assert len(metrics["trials"]) in (5, 6)
    assert metrics["trials"][0]["accuracy"] == pytest.approx(metrics["validation"]["accuracy"])
