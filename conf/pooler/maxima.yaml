_target_: detect.midlevel.pooling.MaxPooler
