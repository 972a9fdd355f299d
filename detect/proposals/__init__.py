"""Object proposals: by selective search (Uijlings et al., IJCV 2013), by votes, or from a file."""

from detect.proposals.file import FileProposals
from detect.proposals.proposer import Proposer
from detect.proposals.regions import SelectiveSearch, selective_search
from detect.proposals.votes import Votes

__all__ = ["FileProposals", "Proposer", "SelectiveSearch", "Votes", "selective_search"]
