defaults:
  - timm
  - _self_

name: vit_small_patch14_dinov2.lvd142m
zoom: auto  # the network sees the image enlarged so many times; auto is 0.9 to 1.29, by the objects' size
