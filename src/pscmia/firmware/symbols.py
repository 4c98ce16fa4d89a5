"""The ELF symbols through which the host drives a firmware image."""

INPUT = "model_input"
LOGITS = "model_logits"
# Only hardened firmware has these.
LABEL_SHARES = "model_label_shares"
RANDOM_STATE = "random_state"

# Places in the code. They cost no instruction.
MAIN = "main"  # The variables are set up.
WAITING = "mark_waiting"  # The serial port has no byte to give.
READY = "mark_ready"  # An inference is about to begin, and the input may be written.
END = "mark_end"  # The inference has returned, and the trigger has fallen.
DONE = "mark_done"  # The pause after the inference is over.


def layer_start(index: int) -> str:
    """Return the name of the place at which `graph.layers[index]` begins."""
    return f"mark_layer_{index}"
