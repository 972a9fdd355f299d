# @package _global_
features:
  dense: true

method:
  dense_transfer: false
  reviewed: 0
  ranked: 500
