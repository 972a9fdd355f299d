"""Explain the best detection of a demo scene: python scripts/pictures.py MODEL PICTURE"""

import sys

import detect

if __name__ == "__main__":
    model, picture = sys.argv[1:]
    scene = detect.read_dataset("demo", split="test")[0]
    found = detect.load(model).detect(scene.source)
    found[0].explain()[0].picture.save(picture, quality=85)
