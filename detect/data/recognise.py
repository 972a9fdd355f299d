"""Recognising label files of another format than the one asked for, to say what to do."""

import re
from collections import defaultdict
from pathlib import Path

from detect.data.folder import Folder

_FILES_PER_SUFFIX = 20
_HEAD_BYTES = 65_536
_CONVERT = "convert them to COCO, VOC, YOLO or CSV"
_NUMBER = r"[ \t]+-?[\d.]+(?:e[-+]?\d+)?"

# Suffixes, a pattern in the file's beginning, the format, and its `data=` or else some advice.
# The first that matches a file counts.
_SIGNS = [
    (".json .csv", r"_via_|shape_attributes", "VIA", "export them from VIA as COCO"),
    (".csv .tsv", r"annotation_id.*annotator", "Label Studio's CSV", "export them as JSON"),
    (".json", r'"from_name"|"annotation_id"|"was_cancelled"', "Label Studio", "labelstudio"),
    (".json", r'"shapes"\s*:', "labelme", "labelme"),
    (".json", r'"classTitle"', "Supervisely", "export them as COCO, VOC or YOLO"),
    (".json", r'"boundingBox"', "VoTT", "export them as Pascal VOC or CSV"),
    (".json .ndjson", r'"data_row"', "Labelbox", _CONVERT),
    (".json", r'"box2d"', "BDD100K", _CONVERT),
    (".json", r'"label_id"', "Datumaro", "export them as COCO"),
    (".json", r'"coordinates"\s*:\s*{', "Create ML", _CONVERT),
    (".json", r'"(images|annotations)"\s*:\s*\[', "COCO", "coco"),
    (".xml", r"<annotations[\s>]", "CVAT", "cvat"),
    (".xml", r"<polygon>[\s\S]*<pt>", "LabelMe's XML", _CONVERT),
    (".xml", r"<annotation[\s>]", "VOC", "voc"),
    (".xml", r"<box\s+top=", "dlib", _CONVERT),
    (".txt", rf"\A\s*[A-Za-z]\S*({_NUMBER}){{14}}", "KITTI", _CONVERT),
    (".txt", r"(?m)^(-?[\d.]+ ){8}[A-Za-z]\S* \d", "DOTA", _CONVERT),
    (".txt", r"\A\d+,-?\d+(,\s*-?[\d.]+){6,8}\s", "MOT or VisDrone", _CONVERT),
    (".txt", r"\A\s*\d+([ \t]+[01]?\.\d+){4}", "YOLO", "yolo"),
    (".csv .tsv", r"(?i)x_?min|x1|bbox|\.(jpe?g|png)[,;\t]\d", "CSV", "csv"),
    (".tfrecord .record", "", "TFRecord", "export them again as COCO, VOC, YOLO or CSV"),
]


def suggest_format(folder: Folder, tried: str) -> str:
    """What to do with the folder's label files, or nothing if none is of another format."""
    return "; ".join(
        f"{file} looks like {name}, which is not read: {advice}"
        if " " in advice
        else f"{file} looks like {name}, and may suit data={advice}"
        for (name, advice), file in _find_signs(folder).items()
        if advice != tried
    )


def readable_formats(folder: Folder) -> set[str]:
    """The `data=` of each kind of label file in the folder."""
    return {advice for _, advice in _find_signs(folder) if " " not in advice}


def _find_signs(folder: Folder) -> dict[tuple[str, str], str]:
    """A file of each format that the folder seems to hold, by the format and its advice."""
    by_suffix: dict[str, list[Path]] = defaultdict(list)
    for file in folder.files:
        by_suffix[file.suffix.lower()].append(file)
    found: dict[tuple[str, str], str] = {}
    for suffix, files in by_suffix.items():
        if signs := [sign for sign in _SIGNS if suffix in sign[0].split()]:
            for file in files[:: len(files) // _FILES_PER_SUFFIX + 1]:
                head = _read_head(file)
                for _, pattern, name, advice in signs:
                    if re.search(pattern, head):
                        found.setdefault((name, advice), folder.name(file))
                        break
    return found


def _read_head(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(_HEAD_BYTES)
    except OSError:
        return ""
