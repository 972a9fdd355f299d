"""Speed and recall of selective search against OpenCV's fast mode, on one core.

python benchmarks/proposals.py VOC_ROOT --images 60
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import torch
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from detect.data import load_image, read_dataset
from detect.proposals import selective_search
from detect.structures import Sample


def detect_boxes(image: Tensor) -> Tensor:
    return selective_search(image).boxes


def opencv_boxes(image: Tensor) -> Tensor:
    """All of OpenCV's boxes, however many there are."""
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(image.flip(0).permute(1, 2, 0).contiguous().numpy())
    search.switchToSelectiveSearchFast()
    return box_convert(torch.from_numpy(search.process()).float(), "xywh", "xyxy")


def report(name: str, propose: Callable[[Tensor], Tensor], samples: Sequence[Sample]) -> float:
    """Print a row of the table, and return the CPU seconds per image. Decoding is not timed."""
    propose(load_image(samples[0].source))  # Compile and warm up.
    seconds, count, overlaps = 0.0, 0, []
    for sample in samples:
        image = load_image(sample.source)
        start = time.process_time()
        boxes = propose(image)
        seconds += time.process_time() - start
        count += len(boxes)
        overlaps.append(box_iou(sample.boxes[~sample.difficult], boxes).amax(1))
    best = torch.cat(overlaps)
    recalls = " | ".join(f"{(best >= iou).float().mean():.3f}" for iou in (0.5, 0.7))
    seconds /= len(samples)
    print(
        f"| {name} | {seconds:.3f} | {count / len(samples):.0f} | {recalls} | {best.mean():.3f} |"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a dataset in VOC format with a test split")
    parser.add_argument("--images", type=int, default=60, help="the last so many test images")
    parser.add_argument("--no-opencv", action="store_true", help="skip the slow peer")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    samples = read_dataset("voc", arguments.root, split="test").samples[-arguments.images :]
    objects = sum(int((~sample.difficult).sum()) for sample in samples)
    print(f"{len(samples)} images, {objects} objects that are not difficult\n")
    print("| Method | CPU s per image | Boxes | Recall at IoU 0.5 | At 0.7 | Mean best IoU |")
    print("|---|---|---|---|---|---|")
    seconds = report("detect", detect_boxes, samples)
    if not arguments.no_opencv:
        ratio = report("OpenCV, fast mode", opencv_boxes, samples) / seconds
        print(f"\ndetect is {ratio:.1f} times as fast")


if __name__ == "__main__":
    main()
