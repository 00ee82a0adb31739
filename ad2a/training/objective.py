"""The loss of one step."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ad2a.models.networks import SOURCE, TARGET, Network
from ad2a.models.parts import reverse

Terms = dict[str, Tensor]


def _classify(network: Network, features: Tensor, labels: Tensor, weights: Tensor | None) -> Terms:
    logits = network.classifier(features).float()
    losses = F.cross_entropy(logits, labels, reduction="none")  # Eq. 3
    # torch's own `weight` divides by the batch's weights, which in a batch of two all but cancels them.
    loss = (losses if weights is None else losses * weights[labels]).mean()
    return {"loss_cls": loss, "train_acc": (logits.argmax(1) == labels).float().mean()}


def supervised(
    network: Network, x: Tensor, labels: Tensor, side: int = SOURCE, weights: Tensor | None = None
) -> tuple[Tensor, Terms]:
    """L_cls, and the terms to record."""
    terms = _classify(network, network(x, (side,))[0], labels, weights)
    return terms["loss_cls"], terms


def adversarial(
    network: Network, x: Tensor, labels: Tensor, alpha: float, beta: float, weights: Tensor | None = None
) -> tuple[Tensor, Terms]:
    """Eq. 5, for a batch of source scans and then as many target scans.

    The sum holds +L_dom, which the discriminator minimises. Reversal gives all that comes before the
    discriminator the gradient of L_cls + α·L_att − β·L_dom.
    """
    assert network.discriminator is not None
    count = len(labels)
    features, attention = network(x, (SOURCE, TARGET))
    terms = _classify(network, features[:count], labels, weights)
    is_source = (torch.arange(2 * count, device=x.device) < count).long()
    logits = network.discriminator(reverse(features, beta)).float()
    terms["loss_dom"] = F.cross_entropy(logits, is_source)  # Eq. 4
    terms["domain_acc"] = (logits.argmax(1) == is_source).float().mean()
    loss = terms["loss_cls"] + terms["loss_dom"]
    if attention is not None:
        terms["loss_att"] = F.mse_loss(attention[:count], attention[count:])  # Eq. 2
        loss = loss + alpha * terms["loss_att"]
    return loss, terms
