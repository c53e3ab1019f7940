"""Length-aware batching on the GPU for PyTorch.

    corpus = snugbatch.Corpus(dataset).to("cuda")
    for batch in snugbatch.Loader(corpus, max_tokens=8192, pad_id=0):
        model(**batch).loss.backward()

`snugbatch.hf` has the same for transformers' Trainer.
"""

from . import _core
from ._batch import Batch, segment_mask
from ._block_mask import block_mask
from ._check_ranks import check_ranks
from ._corpus import Corpus, concat
from ._files import load, save
from ._loader import Loader
from ._micro_batches import MicroBatches, micro_batches
from ._objectives import CausalLM, MaskedLM, Seq2Seq, SpanCorruption
from ._report import Report, SequenceReport, SourceReport
from ._sampler import BatchSampler
from ._separation import check_separation
from ._stages import Plan, pad_examples, plan_epoch

__version__ = _core.VERSION

__all__ = [
    "Batch",
    "BatchSampler",
    "CausalLM",
    "Corpus",
    "Loader",
    "MaskedLM",
    "MicroBatches",
    "Plan",
    "Report",
    "Seq2Seq",
    "SequenceReport",
    "SourceReport",
    "SpanCorruption",
    "block_mask",
    "check_ranks",
    "check_separation",
    "concat",
    "load",
    "micro_batches",
    "pad_examples",
    "plan_epoch",
    "save",
    "segment_mask",
]
