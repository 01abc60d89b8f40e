import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import small_network

import keras_heads as kh

HOSTILE = ["<script>document.title='run'</script>", "$x^2$ & {{ 7 * 7 }}", "猫 قطة"]
PROBE = """<script>onload = () => document.body.dataset.seen = JSON.stringify({
    title: document.title, wide: document.documentElement.scrollWidth > innerWidth,
    broken: [...document.images].filter(image => !image.naturalWidth).length, images: document.images.length,
    requests: performance.getEntriesByType("resource").length,
    names: [...document.querySelectorAll("#classes td:first-child")].map(cell => cell.innerText)})</script>"""


def report(names, folder):
    rng = np.random.default_rng(0)
    labels = np.repeat(names, max(60 // len(names), 5))
    return kh.run((rng.random((len(labels), 8, 8)), labels), folder, backbone=small_network())


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    run = report(HOSTILE, tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f'<b id="accuracy">{run.metrics["validation"]["accuracy"]:.1%}</b>' in page
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert all(f">{name}</text>" in page for name in ("$x^2$ &amp; {{ 7 * 7 }}", "猫 قطة"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_200_classes_in_a_browser(tmp_path):

    names = [*HOSTILE, *(f"a rather long name for class {i}" for i in range(197))]
    report(names, tmp_path)
    (tmp_path / "probe.html").write_text((tmp_path / "report.html").read_text("utf-8") + PROBE, "utf-8")
    flags = ["--headless", "--disable-background-networking", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium refuses to start as root otherwise
    dom = subprocess.run(["chromium", *flags, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=120)
    seen = json.loads(html.unescape(re.search(r'data-seen="(.*?)"', dom.stdout.decode())[1]))
    assert sorted(seen.pop("names")) == sorted(names)
    assert seen == {"title": "Classifier report", "wide": False, "broken": 0, "images": 24, "requests": 0}
