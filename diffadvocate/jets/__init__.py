"""Jets from Pythia and FastJet, which the extra `jets` installs."""

from diffadvocate.jets.processes import JetSettings
from diffadvocate.jets.samples import jet_sample
from diffadvocate.jets.substructure import substructure

__all__ = ["JetSettings", "jet_sample", "substructure"]
