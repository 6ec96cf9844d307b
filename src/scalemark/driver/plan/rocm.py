"""What a ROCm build of torch can run on AMD's cards."""

import re

from scalemark.driver.plan.probe import Machine
from scalemark.errors import ScalemarkError
from scalemark.protocol.machine import Gpu
from scalemark.protocol.spec import Precision, Spec

_WITH_TF32 = ("gfx94", "gfx95")  # as torch.cuda.is_tf32_supported has it. They have fp8 too.
_WITH_MATRIX_CORES = ("gfx908", "gfx90a", *_WITH_TF32)  # the MI100 and later Instincts


def is_amd(cards: list[Gpu]) -> bool:
    return any("gfx" in card for card in cards)


def precisions(cards: list[Gpu]) -> list[Precision]:
    """The default comes first. A compute capability says nothing here: an MI250 reports 9.0, as an H100 does."""
    has_tf32 = all(card["gfx"].startswith(_WITH_TF32) for card in cards)
    return ["fp16", "bf16", "tf32", "fp32", "fp8"] if has_tf32 else ["fp16", "bf16", "fp32"]


def has_matrix_cores(card: Gpu) -> bool:
    return card["gfx"].startswith(_WITH_MATRIX_CORES)


def require_kernels(card: Gpu, machine: Machine) -> None:
    """A build with a generic target, such as gfx9-4-generic, is left to try."""
    built = [name.partition(":")[0] for name in machine.architectures]
    if built and card["gfx"] not in built and all(re.fullmatch(r"gfx[0-9a-f]+", name) for name in built):
        raise ScalemarkError(
            f"torch {machine.software['torch']} has no kernels for {card['name']} ({card['gfx']}; it has "
            f"{', '.join(built)}). Install a ROCm build that has them, or hide the card with HIP_VISIBLE_DEVICES."
        )


def obstacle(spec: Spec) -> str | None:
    if spec.backend != "pytorch":
        return f"backend={spec.backend} runs only on NVIDIA GPUs. Use backend=pytorch."
    if spec.data.name == "dali":
        return "DALI runs only on NVIDIA GPUs. Use data=imagenet, which decodes on the CPU."
    if spec.data.decode == "gpu":
        return "data.decode=gpu uses nvJPEG, which runs only on NVIDIA GPUs. Use data.decode=cpu."
    return None


def how_to_use_cards(machine: Machine, image: str | None, visible_devices: str) -> str:
    """For a machine whose AMD cards the framework does not see."""
    if "torch" not in machine.software:
        return "Only backend=pytorch runs on them"
    if not machine.built_for_rocm:
        fix = "use an image with a ROCm build" if image else "run `make setup TORCH_INDEX=rocm7.2`"
        return f"This torch is a {'CUDA' if machine.built_for_cuda else 'CPU'} build: {fix}"
    if visible_devices:
        return f"Check the devices named{visible_devices}"
    who = "the container (runtime.amd_args)" if image else "this user (the groups render and video)"
    return f"Check that the amdgpu driver is loaded, and that {who} may open /dev/kfd and /dev/dri"
