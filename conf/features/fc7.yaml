_target_: detect.features.Fc7
name: vgg16.tv_in1k
weights: null  # a local file in place of the download
zoom: 1.0  # the network sees the image enlarged so many times
rank: 1024  # arpool: of the truncated fc6
warp: false  # arpool: run each part's pixels through the whole network, as the paper does
dense: false  # midlevel: run fc6 and fc7 as convolutions, and take their map
