_target_: detect.arpool.pooling.Averages
