"""jaxopt's L-BFGS with jstl's line search. No other file imports jaxopt."""

import warnings
from dataclasses import dataclass
from types import SimpleNamespace

from jax import Array

from jstl.optim import linesearch
from jstl.optim.problem import choose
from jstl.runtime.aliases import PyTree

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
    import jaxopt
    from jaxopt._src.base import IterativeLineSearch


def build(value_and_grad: linesearch.Evaluate, history: int, params: PyTree) -> jaxopt.LBFGS:
    return jaxopt.LBFGS(
        value_and_grad,
        value_and_grad=True,
        has_aux=True,
        history_size=history,
        linesearch=_LineSearch(value_and_grad, params),
        jit=False,
    )


@dataclass(eq=False)
class _LineSearch(IterativeLineSearch):
    """`linesearch.search` in the form that jaxopt calls. After a failure it stays where it was."""

    value_and_grad: linesearch.Evaluate
    params: PyTree
    jit: bool = False  # the base class asks

    def run(
        self, length: Array, origin: Array, value: Array, grad: Array, **keywords: Array
    ) -> tuple[Array, SimpleNamespace]:
        direction = keywords["descent_direction"]
        trial = linesearch.search(self.value_and_grad, value, grad, self.params, direction)
        reached = (trial.length * direction, trial.value, trial.grad)
        step, new_value, new_grad = choose(trial.decreased, reached, (origin, value, grad))
        return trial.length, SimpleNamespace(
            params=step,
            value=new_value,
            grad=new_grad,
            aux=trial,
            failed=~trial.decreased,
            iter_num=trial.number,
            num_fun_eval=trial.number,
            num_grad_eval=trial.number,
        )
