"""Writers of small datasets. The clean one is `a.jpg`, 100x80, with a cat at `BOX`."""

import json
import os
import zlib

from PIL import Image
from pycocotools import mask as coco_mask

from detect.data import read_dataset

BOX = [10, 20, 50, 60]
FORMATS = ["voc", "coco", "yolo", "csv"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_image(path, size=(100, 80), colour=None, **options):
    """By default its colour follows its name, so that two images are not copies."""
    colour = colour or tuple(zlib.crc32(os.fsencode(path.name)).to_bytes(4)[:3])
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, **options)
    return path


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def voc_object(name="cat", corners=(11, 21, 50, 60), extra=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), corners)
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return f"<object><name>{name}</name>{extra}<bndbox>{box}</bndbox></object>"


def voc_xml(objects=None, filename="a.jpg", size=(100, 80)):
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    objects = voc_object() if objects is None else objects
    return f"<annotation>\n<filename>{filename}</filename>\n{size}\n{objects}\n</annotation>\n"


def coco_json(image=(), annotation=(), **lists):
    image = {"id": 7, "file_name": "a.jpg", "width": 100, "height": 80, **dict(image)}
    cat = {"id": 1, "image_id": 7, "category_id": 3, "bbox": [10, 20, 40, 40], **dict(annotation)}
    clean = {"images": [image], "annotations": [cat], "categories": [{"id": 3, "name": "cat"}]}
    return json.dumps(clean | lists, indent=1)


def write_labels(root, format, images):
    """Write labels for {file name: ((width, height), [(class, box), ...])}; return the files."""
    names = sorted({name for _, objects in images.values() for name, _ in objects})
    files = {"classes.txt": "\n".join(names)} if format == "yolo" else {}
    coco = {"images": [], "annotations": []}
    for number, (file, ((width, height), objects)) in enumerate(images.items()):
        stem = file.rpartition(".")[0]
        coco["images"].append({"id": number, "file_name": file, "width": width, "height": height})
        rows = [f"{file},,,,,\n"] if format == "csv" and not objects else []
        for name, (x1, y1, x2, y2) in objects:
            label, w, h = names.index(name), x2 - x1, y2 - y1
            record = {"image_id": number, "category_id": label, "bbox": [x1, y1, w, h]}
            coco["annotations"].append(record)
            centre = f"{(x1 + w / 2) / width} {(y1 + h / 2) / height}"
            spellings = {
                "voc": voc_object(name, (x1 + 1, y1 + 1, x2, y2)),
                "yolo": f"{label} {centre} {w / width} {h / height}\n",
                "csv": f"{file},{x1},{y1},{x2},{y2},{name}\n",
            }
            rows.append(spellings.get(format, ""))
        if format == "voc":
            files[f"{stem}.xml"] = voc_xml("".join(rows), file, (width, height))
        elif format == "yolo":
            files[f"{stem}.txt"] = "".join(rows)
        elif format == "csv":
            files["labels.csv"] = files.get("labels.csv", "") + "".join(rows)
    if format == "coco":
        categories = [{"id": label, "name": name} for label, name in enumerate(names)]
        files["labels.json"] = json.dumps(coco | {"categories": categories}, indent=1)
    return [write(root / name, text) for name, text in files.items()]


def write_set(root, format, files=("a.jpg",), objects=(("cat", BOX),), size=(100, 80)):
    """Write images that all have the same objects, and return the label files."""
    for file in files:
        write_image(root / file, size)
    return write_labels(root, format, dict.fromkeys(files, (size, objects)))


def objects_of(dataset, index=0):
    sample = dataset[index]
    boxes = sample.boxes.double().round(decimals=3).tolist()
    return [(dataset.classes[label], box) for label, box in zip(sample.labels.tolist(), boxes)]


def read_one(format, root, box=BOX, warning=None, **options):
    """Read a set that should be one cat in one image, with no warning but the given words."""
    dataset = read_dataset(format, root, **options)
    assert len(dataset) == 1 and not dataset.skipped
    assert objects_of(dataset) == [("cat", box)]
    assert len(dataset.warnings) == bool(warning), dataset.warnings
    assert all(word in dataset.warnings[0] for word in warning or ())
    return dataset


def mask_of(dataset):
    return coco_mask.decode(dataset[0].masks[0])
