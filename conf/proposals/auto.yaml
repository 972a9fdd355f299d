# Votes on a backbone, unless the data suits selective search better. See docs/proposals.md.
_target_: detect.training.votes.VotesOrSearch
limit: auto  # per image; auto is each proposer's own
seed: ${seed}
