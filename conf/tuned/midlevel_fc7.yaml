# @package _global_
features:
  dense: true

method:
  dense_transfer: false
  ranked: 500
