"""ruotianluo/ImageCaptioning.pytorch's Up-Down model at our sizes, from a checkout that the user names."""

import contextlib
import io
import sys
from argparse import Namespace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from dhpv import DHPVConfig

NAME = "Up-Down"
# It is untrained and never stops by itself, so it writes about as many tokens as a paragraph has.
TOKENS = 68


class Peer:
    def __init__(self, checkout: Path, config: DHPVConfig, device: torch.device) -> None:
        sys.path.insert(0, str(checkout))
        with contextlib.redirect_stdout(io.StringIO()):  # it lists the optional parts that it lacks
            from captioning.models.AttModel import UpDownModel
            from captioning.modules.losses import LanguageModelCriterion, RewardCriterion

        sizes = dict.fromkeys(("input_encoding_size", "rnn_size", "att_hid_size"), config.hidden_size)
        sizes |= dict.fromkeys(("fc_feat_size", "att_feat_size"), config.region_size)
        options = Namespace(vocab_size=config.vocab_size - 1, vocab={}, num_layers=2, drop_prob_lm=0.5, **sizes)
        options.max_length = TOKENS
        self.model = UpDownModel(options).to(device)
        self.model.logit.bias.data[0] = -100  # its end token
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.cross_entropy, self.policy_gradient = LanguageModelCriterion(), RewardCriterion()

    def pretrain(self, features: Tensor, ids: Tensor) -> None:
        labels = functional.pad(ids, (1, 1))
        mask = torch.arange(labels.shape[1] - 1, device=ids.device) <= ids.count_nonzero(1)[:, None]
        log_probs = self.model.train()(features.mean(1), features, labels[:, :-1], None)
        self._update(self.cross_entropy(log_probs, labels[:, 1:], mask.float()))

    @torch.no_grad()
    def write(self, features: Tensor, **options: int) -> Tensor:
        return self.model.eval()(features.mean(1), features, None, mode="sample", opt=options | {"sample_n": 1})[0]

    def self_critical(self, features: Tensor, samples: int) -> None:
        """Its step with the samples' mean as the baseline. Scoring is left out, which favours it."""
        options = {"sample_method": "sample", "sample_n": samples}
        ids, log_probs = self.model.train()(features.mean(1), features, None, mode="sample", opt=options)
        self._update(self.policy_gradient(log_probs, ids, torch.randn(ids.shape, device=ids.device)))

    def _update(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
