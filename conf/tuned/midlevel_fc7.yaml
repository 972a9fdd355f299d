# @package _global_
features:
  dense: true

method:
  dense_transfer: false
  view_objects: 0
  ranked: 500
