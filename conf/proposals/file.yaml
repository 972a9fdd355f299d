_target_: detect.proposals.FileProposals
path: null  # COCO results with boxes for every image; required
limit: 2000  # the best so many of each image
