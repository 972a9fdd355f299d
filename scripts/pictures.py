"""Explain the best detections of a demo scene: python scripts/pictures.py MODEL PICTURE"""

import sys

import detect
from detect.drawing.gallery import side_by_side

if __name__ == "__main__":
    model, picture = sys.argv[1:]
    scene = detect.read_dataset("demo", split="test")[0]
    found = detect.load(model).detect(scene.source)
    side_by_side([why.picture for why in found[:2].explain()]).save(picture, quality=90)
