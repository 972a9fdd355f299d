_target_: detect.proposals.SelectiveSearch
limit: auto  # per image; auto is 2,000, and more where small objects need large images
seed: ${seed}
