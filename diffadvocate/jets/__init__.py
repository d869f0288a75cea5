"""Lund trees, jet images, and jets from Pythia and FastJet, which the extra `jets` installs."""

from diffadvocate.jets.images import jet_images
from diffadvocate.jets.lund_tree import LundTrees, lund_trees
from diffadvocate.jets.processes import JetSettings
from diffadvocate.jets.samples import jet_sample
from diffadvocate.jets.substructure import substructure

__all__ = ["JetSettings", "LundTrees", "jet_images", "jet_sample", "lund_trees", "substructure"]
