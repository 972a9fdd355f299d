"""Images and labelled datasets. `detect.data.module` holds the Lightning data module."""

from detect.data.formats import read_dataset
from detect.data.images import ImageSource, load_image
from detect.data.walk import find_images

__all__ = ["ImageSource", "find_images", "load_image", "read_dataset"]
