"""Feature extractors. Each turns images into maps, which a method then pools."""

from detect.features.backbone import Backbone
from detect.features.fc7 import Fc7
from detect.features.hog import Hog
from detect.features.maps import Extractor, FeatureMap
from detect.features.sift import Sift

__all__ = ["Backbone", "Extractor", "Fc7", "FeatureMap", "Hog", "Sift"]
