"""What each format writes for one image, and for the whole set."""

import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, ClassVar
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image, ImageDraw

from detect.labelling.labels import Label, Labelled, polygon_area

Files = Iterator[tuple[str, str | bytes]]
"""Each file's path within the dataset, and its content."""


@dataclass(frozen=True)
class Format:
    images: ClassVar[str] = "images"
    """The folder for the images."""

    category_ids: dict[str, int]
    keypoint_names: dict[str, tuple[str, ...]]
    """Empty unless the model gives keypoints."""
    has_outlines: bool

    def of_image(self, image: Labelled) -> Files:
        yield from ()

    def of_set(self, images: Iterable[Labelled]) -> Files:
        yield from ()


def _add(parent: ElementTree.Element, tag: str, **texts: object) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag)
    for name, text in texts.items():
        ElementTree.SubElement(element, name).text = str(text)
    return element


def _xml(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


class Yolo(Format):
    """A row holds a polygon, or else a box with any keypoints. YOLO has no row for both."""

    @property
    def _keypoints(self) -> int:
        return 0 if self.has_outlines else max(map(len, self.keypoint_names.values()), default=0)

    def _row(self, label: Label, size: tuple[int, int]) -> str:
        low, high = np.reshape(label.box, (2, 2))
        values = (np.array(label.outline or [(low + high) / 2, high - low]) / size).ravel()
        if self._keypoints:
            points = label.keypoints + [[0.0] * 3] * (self._keypoints - len(label.keypoints))
            values = np.append(values, np.divide(points, (*size, 1)))
        number = list(self.category_ids).index(label.name)
        return f"{number} {' '.join(f'{value:.6f}' for value in values)}\n"

    def of_image(self, image: Labelled) -> Files:
        rows = (self._row(label, (image.width, image.height)) for label in image.labels)
        yield f"labels/{PurePath(image.file).stem}.txt", "".join(rows)

    def of_set(self, images: Iterable[Labelled]) -> Files:
        # Ultralytics requires both splits.
        settings: dict[str, Any] = {"train": self.images, "val": self.images}
        settings["names"] = dict(enumerate(self.category_ids))
        if self._keypoints:
            settings["kpt_shape"] = [self._keypoints, 3]
        yield "data.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


class Coco(Format):
    def _annotation(self, label: Label) -> dict[str, Any]:
        x1, y1, x2, y2 = label.box
        area = polygon_area(np.array(label.outline)) if label.outline else (x2 - x1) * (y2 - y1)
        record = {
            "category_id": self.category_ids[label.name],
            "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
            "area": round(area, 2),
            "iscrowd": 0,
            "segmentation": [np.ravel(label.outline).tolist()] if label.outline else [],
            "score": label.confidence,
        }
        if label.keypoints:
            record["keypoints"] = [v for x, y, seen in label.keypoints for v in (x, y, int(seen))]
            record["num_keypoints"] = sum(seen > 0 for *_, seen in label.keypoints)
        return record

    def of_set(self, images: Iterable[Labelled]) -> Files:
        listed, annotations = [], list[dict[str, Any]]()
        for number, image in enumerate(images, 1):
            size = {"width": image.width, "height": image.height}
            listed.append({"id": number, "file_name": image.file, **size})
            for label in image.labels:
                ids = {"id": len(annotations) + 1, "image_id": number}
                annotations.append(ids | self._annotation(label))
        poses = {k: {"keypoints": v, "skeleton": []} for k, v in self.keypoint_names.items()}
        categories = [
            {"id": number, "name": name, **poses.get(name, {})}
            for name, number in self.category_ids.items()
        ]
        document = {"info": {}, "images": listed, "annotations": annotations}
        yield "annotations.json", json.dumps(document | {"categories": categories})


class Voc(Format):
    """Corners are whole pixels, one-based and inclusive."""

    images = "JPEGImages"

    def of_image(self, image: Labelled) -> Files:
        stem, root = PurePath(image.file).stem, ElementTree.Element("annotation")
        ElementTree.SubElement(root, "filename").text = image.file
        _add(root, "size", width=image.width, height=image.height, depth=3)
        for label in image.labels:
            x1, y1, x2, y2 = map(round, label.box)
            x1, y1 = min(x1 + 1, image.width), min(y1 + 1, image.height)
            element = _add(root, "object", name=label.name, truncated=0, difficult=0)
            _add(element, "bndbox", xmin=x1, ymin=y1, xmax=max(x1, x2), ymax=max(y1, y2))
        yield f"Annotations/{stem}.xml", _xml(root)
        if self.has_outlines:
            yield f"SegmentationObject/{stem}.png", self._instances(image)

    @staticmethod
    def _instances(image: Labelled) -> bytes:
        """Pixels are `i + 1` on object `i`, for the 254 that fit. The best lie on top."""
        picture = Image.new("P", (image.width, image.height))
        picture.putpalette([number * step % 256 for number in range(256) for step in (97, 57, 181)])
        for number, label in reversed(list(enumerate(image.labels[:254], 1))):
            points = [(x - 0.5, y - 0.5) for x, y in label.outline or ()]
            ImageDraw.Draw(picture).polygon(points, number)
        picture.save(encoded := io.BytesIO(), "PNG")
        return encoded.getvalue()


class LabelStudio(Format):
    """Tasks with predictions, and the labelling interface that they refer to."""

    @property
    def _tool(self) -> str:
        return "PolygonLabels" if self.has_outlines else "RectangleLabels"

    def _regions(self, image: Labelled) -> Iterator[dict[str, Any]]:
        percent = 100 / np.array((image.width, image.height))
        size = {"original_width": image.width, "original_height": image.height}

        def region(id: str, tool: str, name: str, value: dict[str, Any]) -> dict[str, Any]:
            kind = tool.lower()
            names = {"id": id, "type": kind, "from_name": kind, "to_name": "image"}
            return names | size | {"image_rotation": 0, "value": value | {kind: [name]}}

        def in_percent(points: Any) -> Any:
            return np.multiply(points, percent).clip(0, 100).tolist()

        for number, label in enumerate(image.labels):
            (x, y), (right, bottom) = in_percent(np.reshape(label.box, (2, 2)))
            value = {"x": x, "y": y, "width": right - x, "height": bottom - y, "rotation": 0}
            value = {"points": in_percent(label.outline)} if label.outline else value
            yield region(f"r{number}", self._tool, label.name, value) | {"score": label.confidence}
            names = self.keypoint_names.get(label.name, ())
            for index, (name, (*place, seen)) in enumerate(zip(names, label.keypoints)):
                if seen:
                    value = dict(zip("xy", in_percent(place)), width=0.5)
                    point = region(f"r{number}k{index}", "KeyPointLabels", name, value)
                    yield point | {"parentID": f"r{number}"}

    def of_set(self, images: Iterable[Labelled]) -> Files:
        tasks = [
            {
                "data": {"image": f"/data/local-files/?d={self.images}/{quote(image.file)}"},
                "predictions": [{"model_version": "detect", "result": list(self._regions(image))}],
            }
            for image in images
        ]
        yield "tasks.json", json.dumps(tasks)
        view = ElementTree.Element("View")
        ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
        points = dict.fromkeys(name for names in self.keypoint_names.values() for name in names)
        for tool, names in (self._tool, list(self.category_ids)), ("KeyPointLabels", list(points)):
            if names:
                control = ElementTree.SubElement(view, tool, name=tool.lower(), toName="image")
                control.extend(ElementTree.Element("Label", value=name) for name in names)
        yield "interface.xml", _xml(view)


FORMATS = {"yolo": Yolo, "coco": Coco, "voc": Voc, "labelstudio": LabelStudio}
