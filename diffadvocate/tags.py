"""The stable names under which classes are saved, wherever their code lives.

Only these classes are ever built from a file. Their tags and fields are part of the saved formats.
"""

import pkgutil
from typing import Any

from diffadvocate.errors import InputError

HOMES = {
    # In results.
    "Apply": "problem.channel.Apply",
    "Shape": "problem.weighting.Shape",
    "Weighting": "problem.weighting.Weighting",
    "Grid": "advocate.grid.Grid",
    "Certificate": "advocate.grid_proof.GridDuals",
    "GridBound": "advocate.grid_proof.GridBound",
    "FlowCertificate": "advocate.proof.certificate.Certificate",
    "Case": "advocate.proof.certificate.Case",
    "Step": "advocate.proof.certificate.Step",
    "Lemma": "advocate.proof.certificate.Lemma",
    "Support": "advocate.proof.certificate.Support",
    "GridFlow": "advocate.proof.flows.GridFlow",
    "TreeFlow": "advocate.proof.flows.TreeFlow",
    "Tree": "advocate.proof.tree.Tree",
    "Anchors": "advocate.proof.remainder.Anchors",
    "Ellipsoid": "advocate.proof.remainder.Ellipsoid",
    "Architecture": "advocate.network_basis.Architecture",
    "NetworkBasis": "advocate.network_basis.NetworkBasis",
    "SoftmaxBasis": "advocate.preset.SoftmaxBasis",
    "SlopeLimitedNetwork": "nn.slope_limited.SlopeLimitedNetwork",
    "TwoClassNetwork": "nn.two_class.TwoClassNetwork",
    # In models.
    "Simulated": "ml.abcd_estimate.Simulated",
    "ABCDEstimate": "ml.abcd_estimate.ABCDEstimate",
    "Autoencoder": "ml.autoencoder.Autoencoder",
    "AnomalyScore": "ml.autoencoder.AnomalyScore",
    "Decorrelated": "ml.decorrelation.Decorrelated",
    "DiscoState": "ml.disco_objective.DiscoState",
    "DoubleAutoencoder": "ml.double_autoencoder.DoubleAutoencoder",
    "MaskedNorm": "ml.edge_conv.MaskedNorm",
    "EdgeConv": "ml.edge_conv.EdgeConv",
    "LundNet": "ml.edge_conv.LundNet",
    "Context": "ml.epoch.Context",
    "Evaluation": "ml.epoch.Evaluation",
    "FitSettings": "ml.fitting.FitSettings",
    "History": "ml.fitting.History",
    "Fitted": "ml.fitting.Fitted",
    "IndependenceTest": "ml.independence.IndependenceTest",
    "Chains": "ml.langevin.Chains",
    "LundGraph": "ml.lund_graph.LundGraph",
    "LundTagger": "ml.lundnet.LundTagger",
    "Model": "ml.model.Model",
    "NAESettings": "ml.nae_settings.NAESettings",
    "Snapshots": "ml.normalized_autoencoder.Snapshots",
    "NormalizedAutoencoder": "ml.normalized_autoencoder.NormalizedAutoencoder",
    "Hypotheses": "ml.parametric_network.Hypotheses",
    "ParametricNetwork": "ml.parametric_network.ParametricNetwork",
    "Regions": "ml.regions.Regions",
    "Squash": "ml.scaling.Squash",
    "Prediction": "ml.transfer.Prediction",
    "TransferFactor": "ml.transfer.TransferFactor",
    "MLP": "nn.networks.MLP",
    "Training": "nn.training.Training",
    # These only travel between the processes of a job.
    "Distribution": "problem.survey.Distribution",
    "Scenario": "advocate.scenarios.Scenario",
    "Proof": "advocate.proof.proof.Proof",
    "GridProof": "advocate.grid_proof.GridProof",
    "Result": "advocate.result.Result",
    "Target": "advocate.result.Target",
    "Side": "advocate.result.Side",
    "Outcome": "advocate.result.Outcome",
}
_TAGS = {f"diffadvocate.{home}": tag for tag, home in HOMES.items()}


def tag_of(value: object) -> str | None:
    return _TAGS.get(f"{type(value).__module__}.{type(value).__name__}")


def class_of(tag: str) -> Any:
    if tag not in HOMES:
        raise InputError(f"it holds a {tag!r}, which this version does not know")
    module, _, name = HOMES[tag].rpartition(".")
    return pkgutil.resolve_name(f"diffadvocate.{module}:{name}")
