_target_: detect.training.votes.UntrainedVotes
limit: auto  # per image; auto is 400, and more where small objects need large images
