"""Mirror descent with AdamW's direction."""

from typing import Any, Literal

from torch import Tensor
from torch.optim.optimizer import ParamsT

from smd.optim.base import MirrorOptimizer
from smd.optim.direction import Adam
from smd.optim.validation import check_flag, check_number
from smd.potentials import Potential


class MirrorAdamW(MirrorOptimizer):
    """AdamW's step (Loshchilov and Hutter, 2019), taken on the dual z of each weight w.

        d = m / (sqrt(v) + eps) + weight_decay * z     m and v are Adam's bias-corrected moments
        z = z - lr * d
        w = the weight whose dual is z

    The arguments up to `fused` are those of `torch.optim.AdamW`, and with `Lp(2)` so is the result.
    Each can be set for a parameter group. The theory's implicit bias holds for `SMD`, and not for this:
    dividing each coordinate by sqrt(v) takes the dual out of the span of the gradients.

    Args:
        params: Tensors, named tensors or parameter groups.
        lr: The learning rate.
        betas: The factors by which the two moments decay at each step.
        eps: What keeps the denominator from zero.
        weight_decay: The decoupled decay of the dual, which pulls weights towards the potential's minimum.
        amsgrad: Whether v is replaced by its greatest value so far.
        maximize: Whether to climb the objective.
        foreach: Accepted as AdamW does. It has no effect, because the fused step takes its place.
        capturable: Accepted as AdamW does. It has no effect, because a CUDA graph can always capture a step.
        differentiable: Must be False.
        fused: As in `SMD`.
        potential: The potential ψ. None is `Lp(2)`.
        scale: As in `SMD`. A weight of the scale's size takes AdamW's step.
        anchored: As in `SMD`: whether ψ applies to the change from the starting weights.

    Examples:
        >>> import torch
        >>> from smd.potentials import Lp
        >>> weight = torch.tensor([1.0, 2.0], requires_grad=True)
        >>> optimizer = MirrorAdamW([weight], lr=0.75, weight_decay=0, potential=Lp(3), scale=None)
        >>> (100 * weight).sum().backward()
        >>> optimizer.step()
        >>> weight.detach() ** 2  # the duals were 1 and 4, and Adam's first direction is the gradient's sign
        tensor([0.2500, 3.2500])
    """

    direction, marker = Adam, "amsgrad"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float | Tensor = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        potential: Potential | None = None,
        scale: float | Literal["auto"] | None = "auto",
        anchored: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "potential": potential,
            "scale": scale,
            "anchored": anchored,
        }
        super().__init__(params, defaults)

    @classmethod
    def check_options(cls, group: dict[str, Any]) -> None:
        super().check_options(group)
        check_number(group, "eps")
        for name in ("amsgrad", "capturable"):
            check_flag(group, name)
        try:
            betas = dict(zip(("betas[0]", "betas[1]"), group["betas"], strict=True))
        except (TypeError, ValueError):
            raise TypeError(f"betas must be two numbers, got {group['betas']!r}.") from None
        for name in betas:
            check_number(betas, name, below=1)
