"""Makes TRL's counter of tokens leave out the tails and fillers that the loader adds."""

from typing import Any

import transformers


class RealTokensCallback(transformers.TrainerCallback):  # type: ignore[misc]
    tokens = 0
    """Trained on so far, over all ranks."""

    def on_log(
        self,
        args: object,
        state: transformers.TrainerState,
        control: object,
        logs: dict[str, Any],
        **_: object,
    ) -> None:
        for name in {"num_tokens", "eval_num_tokens"} & set(logs):
            if self.tokens:  # Otherwise a subclass has a loader of its own.
                logs[name] = state.log_history[-1][name] = self.tokens
