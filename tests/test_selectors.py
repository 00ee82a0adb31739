import numpy as np
import pytest

from ad2a.evaluation.evidence import LABEL_FREE, Evidence, Outputs, label_free, supervised
from ad2a.evaluation.selectors import OBJECTIVES, SELECTORS, Candidate, ranking

RNG = np.random.default_rng(0)
VAL, TARGET = RNG.integers(2, size=60), RNG.integers(2, size=200)


def outputs(labels, signal, bias=0.0):
    feature = signal * (1 - 2 * labels) + RNG.normal(size=len(labels))
    positive = 1 / (1 + np.exp(-(signal * feature + bias)))
    return Outputs(
        np.stack([positive, 1 - positive], 1),
        np.stack([feature, feature + RNG.normal(size=len(labels)) / 9], 1),
    )


def candidate(signal, bias=0.0, **parameters):
    val, target = outputs(VAL, signal), outputs(TARGET, signal, bias)
    scores = supervised("source", VAL, val.probabilities) | label_free(Evidence(val, VAL, target), LABEL_FREE)
    scores |= supervised("target_val", TARGET, target.probabilities)
    scores["collapsed"] = float(len(set(target.probabilities.argmax(1))) == 1)
    return Candidate(parameters, [scores], target.probabilities[None])


@pytest.mark.parametrize("selector", SELECTORS)
def test_every_selector_prefers_signal_and_never_takes_a_collapsed_model(selector):
    weak, good, collapsed = (
        candidate(0.1),
        [candidate(2.0), candidate(2.0)],
        candidate(4.0, bias=60, alpha=0.5, beta=0.1),
    )
    order = ranking(selector, [collapsed, weak, *good]).tolist()
    assert order[-1] == 0
    assert (
        order[0] in (2, 3) or selector == "class_ami"
    )  # it ignores confidence, and the weak model's clusters


def test_the_loss_breaks_ties_and_never_outweighs_auc():
    objective = OBJECTIVES["source_auc"]
    assert objective({"source_auc": 1, "source_loss": 0.2}) > objective(
        {"source_auc": 1, "source_loss": 0.2001}
    )
    assert objective({"source_auc": 0.900001, "source_loss": 16}) > objective(
        {"source_auc": 0.9, "source_loss": 0}
    )


def test_importance_weights_favour_validation_scans_that_look_like_the_target():
    val = Outputs(np.full((100, 2), 0.5), RNG.normal(size=(100, 1)))
    evidence = Evidence(
        val, np.zeros(100, int), Outputs(np.full((300, 2), 0.5), RNG.normal(2, size=(300, 1)))
    )
    assert np.corrcoef(np.log(evidence.importance), val.features[:, 0])[0, 1] > 0.99
    # With one loss for all scans, both estimates of the risk are that loss.
    assert label_free(evidence, ["iwcv", "dev"]) == pytest.approx({"iwcv": np.log(2), "dev": np.log(2)})


def test_paper_takes_the_nearest_values():
    assert ranking("paper", [candidate(2, alpha=0.0, beta=0.1), candidate(1, alpha=0.2, beta=0.1)])[0] == 1
