_target_: detect.arpool.pooling.Codes
