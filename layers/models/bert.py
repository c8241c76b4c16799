"""Text encoders with BERT's architecture (Devlin et al., 2019): BERT, DistilBERT and RoBERTa."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

import vbtensor as vb
from vbtensor.extend import Rules, as_array, as_int

from ..basic import Dropout, Linear
from ..embedding import Embedding
from ..norms import LayerNorm
from .blocks import Attention, EncoderBlock, classes_in, labels_of, without_labels
from .pretrained import Source
from .published import Config, Family, Published

# fmt: off
_BERT: Config = {
    "vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
    "num_attention_heads": 12, "hidden_act": "gelu", "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1, "max_position_embeddings": 512, "type_vocab_size": 2,
    "layer_norm_eps": 1e-12, "pad_token_id": 0,
}
_AS_IN_BERT = {  # DistilBERT's names for the same settings
    "dim": "hidden_size", "hidden_dim": "intermediate_size", "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads", "activation": "hidden_act", "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob", "vocab_size": "vocab_size",
    "max_position_embeddings": "max_position_embeddings", "pad_token_id": "pad_token_id",
}
_DISTILBERT = {key: _BERT[same] for key, same in _AS_IN_BERT.items()}
_DISTILBERT |= {"n_layers": 6, "seq_classif_dropout": 0.2}
_FIXED: Config = {
    "position_embedding_type": ("absolute", None), "is_decoder": (False,), "add_cross_attention": (False,),
    "pruned_heads": ({},),
}
_EMBEDDINGS = {
    "token_embedding": "embeddings.word_embeddings", "position_embedding": "embeddings.position_embeddings",
    "type_embedding": "embeddings.token_type_embeddings", "norm": "embeddings.LayerNorm",
}
_NAMES = _EMBEDDINGS | {
    "blocks": "encoder.layer", "q_proj": "self.query", "k_proj": "self.key", "v_proj": "self.value",
    "o_proj": "output.dense", "attention_norm": "attention.output.LayerNorm", "expand": "intermediate.dense",
    "project": "output.dense", "mlp_norm": "output.LayerNorm", "pooler": "pooler.dense",
    "classifier": "^classifier",
}
_DISTILBERT_NAMES = _EMBEDDINGS | {
    "blocks": "transformer.layer", "q_proj": "q_lin", "k_proj": "k_lin", "v_proj": "v_lin",
    "o_proj": "out_lin", "attention_norm": "sa_layer_norm", "expand": "ffn.lin1", "project": "ffn.lin2",
    "mlp_norm": "output_layer_norm", "pooler": "^pre_classifier", "classifier": "^classifier",
}
_ROBERTA_NAMES = _NAMES | {"pooler": "^classifier.dense", "classifier": "^classifier.out_proj"}
_CLASSES = {"bert": "Bert", "distilbert": "DistilBert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}
# fmt: on
_HEADED = _BERT | {"classifier_dropout": 0.1}


class Bert(Published):
    """From token ids (batch, length) to hidden states, or with `num_classes` to logits (batch, num_classes).

    `model_type` is "bert", "distilbert", "roberta" or "xlm-roberta". The settings are those of a config.json.
    """

    _FAMILIES = {  # noqa: RUF012
        "bert": Family(_HEADED, _FIXED, _NAMES, "bert."),
        "distilbert": Family(_DISTILBERT, _FIXED, _DISTILBERT_NAMES, "distilbert."),
        "roberta": Family(
            _HEADED | {"vocab_size": 50265, "pad_token_id": 1}, _FIXED, _ROBERTA_NAMES, "roberta."
        ),
        "xlm-roberta": Family(_HEADED | {"pad_token_id": 1}, _FIXED, _ROBERTA_NAMES, "roberta."),
    }
    _UNUSED = r"^(cls|lm_head|pooler|classifier|qa_outputs|vocab_\w+)\.|(position|token_type)_ids$"

    def __init__(self, model_type: str = "bert", num_classes: int | None = None, **settings: Any) -> None:
        super().__init__()
        self._configure(model_type, settings)
        is_small = model_type == "distilbert"
        c = (
            _BERT | {_AS_IN_BERT.get(key, key): value for key, value in self.config.items()}
            if is_small
            else self.config
        )
        width, heads, eps, dropout = (
            c[key] for key in ("hidden_size", "num_attention_heads", "layer_norm_eps", "hidden_dropout_prob")
        )
        self.padding_id = c["pad_token_id"] if "roberta" in model_type else None  # its positions follow that
        self.token_embedding = Embedding(c["vocab_size"], width, c["pad_token_id"])
        self.position_embedding = Embedding(c["max_position_embeddings"], width, self.padding_id)
        self.context_length = c["max_position_embeddings"] - (
            0 if self.padding_id is None else self.padding_id + 1
        )
        self.type_embedding = None if is_small else Embedding(c["type_vocab_size"], width)
        self.norm, self.dropout = LayerNorm(width, eps), Dropout(dropout)
        self.blocks = [
            EncoderBlock(
                Attention(width, heads, heads, None, c["attention_probs_dropout_prob"], (True, True)),
                c["intermediate_size"],
                c["hidden_act"],
                eps,
                (0 if is_small else dropout, dropout),
                norm_first=False,
            )
            for _ in range(c["num_hidden_layers"])
        ]
        self.num_classes = None if num_classes is None else as_int("Bert", "num_classes", num_classes, 1)
        if self.num_classes is not None:
            self.pooler, self.classifier = Linear(width, width), Linear(width, self.num_classes)
            self.head_dropout = Dropout(c["seq_classif_dropout" if is_small else "classifier_dropout"])
            self.squash = vb.relu if is_small else vb.tanh
        self._initialise(self)

    def features(
        self, ids: vb.TensorLike, mask: vb.TensorLike | None = None, token_types: vb.TensorLike | None = None
    ) -> vb.Tensor:
        """The last hidden states, (batch, length, hidden_size). `mask` is 0 or False for padding."""
        shape = as_array(ids).shape
        others = [as_array(x).shape for x in (mask, token_types) if x is not None]
        if len(shape) != 2 or any(other != shape for other in others):
            raise ValueError(
                f"Bert: ids, mask and token_types must each be (batch, length), got {[shape, *others]}."
            )
        if shape[1] > (most := self.context_length):
            raise ValueError(f"Bert: {shape[1]} tokens exceed the context of {most}. Truncate the text.")
        positions: Any = np.arange(shape[1], dtype=np.int32)
        if self.padding_id is not None:
            counts = vb.asarray(ids) != self.padding_id
            positions = vb.where(counts, vb.cumsum(counts, 1), 0) + self.padding_id
        x = self.token_embedding(ids) + self.position_embedding(positions)
        if self.type_embedding is not None:
            x = x + self.type_embedding(np.zeros(1, np.int32) if token_types is None else token_types)
        elif token_types is not None:
            raise ValueError("Bert: a DistilBERT has no token types. Leave token_types out.")
        x, keep = self.dropout(self.norm(x)), None if mask is None else (vb.asarray(mask) != 0)[:, None, None]
        for block in self.blocks:
            x = block(x, keep)
        hidden: vb.Tensor = x
        return hidden

    def forward(
        self, ids: vb.TensorLike, mask: vb.TensorLike | None = None, token_types: vb.TensorLike | None = None
    ) -> vb.Tensor:
        x = self.features(ids, mask, token_types)
        if self.num_classes is None:
            return x
        first = x[:, 0] if self.padding_id is None else self.head_dropout(x[:, 0])
        logits: vb.Tensor = self.classifier(self.head_dropout(self.squash(self.pooler(first))))
        return logits

    def _architecture(self) -> str:
        return _CLASSES[self.config["model_type"]] + (
            "Model" if self.num_classes is None else "ForSequenceClassification"
        )

    def _saved_settings(self) -> Config:
        return {} if self.num_classes is None else labels_of(self.config, self.num_classes)

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        dtype: Any = None,
        revision: str | None = None,
        num_classes: int | None = None,
        *,
        mesh: Any = None,
        rules: Rules = None,
    ) -> Self:
        """A model in evaluation mode, from a Hugging Face name or a folder. By default it is float32.

        It has the head that it was saved with, if that classifies texts. `num_classes` gives it a new one.
        """
        config = cls._read_config(source, revision)
        if config.get("classifier_dropout") is None:
            config["classifier_dropout"] = config.get("hidden_dropout_prob", 0.1)
        if num_classes is not None:
            config = without_labels(config)
            return cls._loaded(
                source,
                revision,
                config,
                dtype,
                mesh,
                rules,
                ["classifier"],
                ["pooler"],
                num_classes=num_classes,
            )
        kind = " ".join(map(str, config.get("architectures") or ()))
        if any(task in kind for task in ("TokenClassification", "QuestionAnswering", "MultipleChoice")):
            raise ValueError(
                f"Bert.from_pretrained: the head of a {kind} is not supported. Pass num_classes=."
            )
        classes = classes_in(config) if "SequenceClassification" in kind else None
        return cls._loaded(source, revision, config, dtype, mesh, rules, num_classes=classes)
