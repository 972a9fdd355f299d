import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from detect.data.demo import demo_dataset
from detect.drawing.canvas import Canvas, palette_colour
from detect.evaluation import evaluate, mean_keypoints
from detect.report import Figure, Gallery, draw_detections, write_report
from detect.structures import Detections

NAME = '<b>x</b> & "y"'

PROBE = """
<iframe src="report.html" style="width: 375px; border: 0"></iframe>
<pre></pre>
<script>
onload = () => {
  const page = frames[0].document;
  page.querySelectorAll("details").forEach(details => details.open = true);
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    widths: [...page.images].map(image => image.naturalWidth),
    names: [...page.querySelectorAll(".name")].map(name => name.innerText),
    injected: page.querySelectorAll("b").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>
"""


@pytest.fixture(scope="module")
def dataset():
    return replace(demo_dataset("test", 6), classes=(NAME, "horse", "long" * 30))


def imperfect(sample, classes):
    """All objects but the first, and a false copy of the first with the next class's label."""
    labels = sample.labels.clone()
    labels[0] = (labels[0] + 1) % len(classes)
    masks = torch.ones(len(labels), 4, 4, dtype=torch.bool)
    scores = torch.linspace(0, 1, len(labels))
    return Detections(sample.boxes, scores, labels, classes, None, None, masks, sample.keypoints)


@pytest.fixture(scope="module")
def report(dataset, tmp_path_factory):
    detections = [imperfect(sample, dataset.classes) for sample in dataset]
    evaluation = evaluate(dataset, detections, mean_keypoints(dataset))
    metrics = evaluation.metrics | {
        "seconds": {"proposals": 1.5, "mining": 300},
        "skipped": {f"{NAME}.jpg": NAME, "latin\udce9.jpg": "the file is empty"},
        "matching_recall": 90.0,
    }
    metrics["per_class"][NAME] |= {"matching_recall": 90.0, "exemplars": 4}
    figures = [Figure(Image.new(mode, (900, 200)), NAME) for mode in ("L", "RGB", "RGBA")]
    path = tmp_path_factory.mktemp("run") / "report.html"
    write_report(path, dataset, evaluation, metrics, NAME, [Gallery(NAME, NAME, figures)])
    return path


def test_the_page_is_complete_and_self_contained(report):
    page = report.read_text(encoding="utf-8")
    sections = re.findall(r'<section id="(.+?)"', page)
    assert sections == re.findall(r'href="#(.+?)"', page)
    assert {"examples", "diagnosis", "transfer", "gallery-1", "time", "skipped"} < set(sections)
    assert all(url.startswith(("data:", "#")) for url in re.findall(r'(?:src|href)="(.*?)"', page))
    assert "<b>" not in page
    assert "5.0 min" in page


def test_a_browser_shows_every_picture_and_the_name_as_typed(report, tmp_path):
    browsers = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (browser := next(filter(None, browsers), None)):
        pytest.skip("Chromium is not on PATH")
    probe = report.with_name("probe.html")
    probe.write_text(PROBE)
    command = [
        browser,
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        "--dump-dom",
        probe.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.+)</pre>", dom)[1]))
    assert len(seen["widths"]) == report.read_text(encoding="utf-8").count("<img") > 10
    assert all(seen["widths"])
    assert seen["title"] == NAME
    assert {NAME, f"{NAME}.jpg"} < set(seen["names"])
    assert seen["injected"] == seen["overflow"] == 0


def test_a_report_needs_no_detections_and_no_extras(dataset, tmp_path):
    nothing = [imperfect(sample, dataset.classes)[:0] for sample in dataset]
    evaluation = evaluate(dataset, nothing)
    write_report(tmp_path / "report.html", dataset, evaluation, evaluation.metrics, "Empty")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "found 0 of" in page
    assert "never found" in page


def one_detection(box, name="cat"):
    return Detections(
        boxes=torch.tensor([box], dtype=torch.float32),
        scores=torch.ones(1),
        labels=torch.tensor([0]),
        classes=(name,),
        masks=torch.tensor([[[True, False], [True, False]]]),
        keypoints=torch.tensor([[[0.0, 0, 0], [130, 100, 2], [130, 120, 0]]]),
    )


def test_drawing_marks_the_box_and_on_request_the_transfer(device):
    image, found = Image.new("RGB", (200, 200)), one_detection((40, 40, 160, 160)).to(device)
    plain, full = (draw_detections(image, found, transfer=flag) for flag in (False, True))
    assert plain.getpixel((40, 100)) == full.getpixel((40, 100)) == palette_colour(0)
    assert full.getpixel((130, 100)) == palette_colour(1)
    assert full.getpixel((70, 100)) != (0, 0, 0)
    assert plain.getpixel((70, 100)) == full.getpixel((130, 120)) == (0, 0, 0)
    assert not np.any(image)
    assert draw_detections(image, found[:0], transfer=True).tobytes() == image.tobytes()


@pytest.mark.parametrize(
    ("size", "box", "name"),
    [
        ((1, 1), (0, 0, 1, 1), ""),
        ((2000, 9), (5, 5, 5, 5), "two\nlines"),
        ((90, 60), (-1e6, -9, 1e6, 70), "кошка 猫 🐈"),
        ((90, 60), (200, 200, 300, 300), "long" * 100),
    ],
    ids=["tiny", "empty-box", "huge-box", "outside"],
)
def test_any_size_box_and_name_can_be_drawn(size, box, name):
    image = Image.new("RGB", size)
    assert draw_detections(image, one_detection(box, name), transfer=True).size == size
    assert Canvas.close_up(image, box, (30, 40)).finish().size == (40, 30)
