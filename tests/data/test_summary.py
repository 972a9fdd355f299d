import json

from label_files import coco_json, write, write_image
from rich.console import Console

from detect.data import read_dataset
from detect.data.summary import summarise


def test_ignored_objects_and_empty_images_are_counted_apart(tmp_path):
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(10)]
    for image in images:
        write_image(tmp_path / image["file_name"])
    (cat,) = json.loads(coco_json())["annotations"]
    annotations = [cat, cat | {"difficult": 1}, cat | {"image_id": 8, "iscrowd": 1}]
    write(tmp_path / "labels.json", coco_json(images=images, annotations=annotations))
    console = Console(width=300)
    with console.capture() as capture:
        console.print(summarise({"train": read_dataset("coco", tmp_path)}))
    rows = [" ".join(line.split()) for line in capture.get().splitlines()]
    assert "class train images train objects train ignored" in rows
    assert {"cat 1 1 2", "no objects 8", "all 10 1 2"} <= set(rows)
    assert "8 of 10 images have no objects" in capture.get()
