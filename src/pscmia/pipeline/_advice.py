"""What weakens a verdict, and what the owner can do next."""

from collections.abc import Iterator

from pscmia.emulator import SAMPLES_A_CYCLE
from pscmia.evaluation import Verdict
from pscmia.pipeline._manifest import Prepared
from pscmia.pipeline._recording import Recording
from pscmia.pipeline._settings import Settings


def weaknesses(
    settings: Settings, prepared: Prepared | None, recording: Recording
) -> Iterator[str]:
    """Yield each reason to think that the attacks understate the leak, as the end of a sentence."""
    if prepared is None:
        return
    if prepared.shadows and not prepared.shadows.matched:
        yield (
            f"the shadows' accuracy is {100 * prepared.shadows.gap:.1f} points from the target's, "
            "and badly matched shadows understate a leak. Add data, set the recipe, or hand in "
            "shadows from your own pipeline."
        )
    if settings.harden and "adaptive" not in settings.attack:
        yield "hardened firmware must be judged by an attack that adapts. Add --attack adaptive."
    elif settings.harden and recording.source == "measured":
        if recording.samples < prepared.target.cycles:
            yield (
                "the traces hold only a part of the inference, and a defence may merely have moved "
                f"the leak. Capture all of it: {SAMPLES_A_CYCLE * prepared.target.cycles:,.0f} "
                "samples at 4 a clock, and at least 1."
            )
        if recording.repeats > 1 and settings.hardening.is_random:
            yield "captures that each differ were averaged. Capture with --repeats 1."


def next_step(verdict: Verdict, settings: Settings, has_models: bool, is_emulated: bool) -> str:
    """Return one sentence or two of advice."""
    if verdict is Verdict.INCONCLUSIVE:
        return "Mend the cause that the verdict names, and audit again."
    if verdict is Verdict.NOT_DETECTED:
        export = "`pscmia export` gives this firmware as C. " if settings.harden else ""
        confirm = "Confirm the result on a physical board. " if is_emulated else ""
        return f"{export}{confirm}Keep the audit in your CI, with --max-auc."
    harden = "with --harden full, or " if has_models and not settings.hardening.mask else ""
    return (
        f"Audit again {harden}after training with early stopping, weight decay or DP-SGD. "
        "`pscmia study defences` compares them."
    )
