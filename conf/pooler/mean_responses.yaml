_target_: detect.midlevel.averaging.MeanPooler
