_target_: detect.arpool.pooling.Fc7Boxes
