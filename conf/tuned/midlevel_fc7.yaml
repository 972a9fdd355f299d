# @package _global_
features:
  dense: true
