_target_: detect.features.Backbone
name: null  # any timm model, as in resnet18.a1_in1k
weights: null  # a local file in place of the download
layer: -1  # which of timm's feature maps; -2 is finer in most convolutional networks
zoom: 1.29  # the network sees the image enlarged so many times; or auto, by the objects' size
norm: true  # apply a transformer's last LayerNorm
