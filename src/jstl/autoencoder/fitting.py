"""`autoencoder.fit`: checks its input, and runs the schedule."""

from jax import Array
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jstl.autoencoder import layers, objective
from jstl.autoencoder.layers import Activation, Decoder, Params
from jstl.autoencoder.objective import Penalties, SparsityPenalty
from jstl.autoencoder.training import AutoencoderPlan
from jstl.optim import Result
from jstl.optim.checkpoint import Identity
from jstl.optim.driver import Callbacks, CheckpointLike, Run
from jstl.optim.loop import SolverLike
from jstl.optim.schedule import Schedule
from jstl.rows.placement import Placement, Table
from jstl.runtime import checks, device


@device.outside_any_mesh
def fit(
    key: Array,
    x: ArrayLike,
    *,
    n_hidden: int | None = None,
    decoder: Decoder | None = None,
    activation: Activation | None = None,
    k: int | None = None,
    tied: bool | None = None,
    corruption: float | None = None,
    sparsity: float = objective.SPARSITY,
    sparsity_weight: float | None = None,
    weight_decay: float | None = None,
    sparsity_penalty: SparsityPenalty | None = None,
    solver: SolverLike = None,
    max_steps: int | None = None,
    tolerance: float | None = None,
    warmup_steps: int | None = None,
    plain: bool = False,
    init: Params | None = None,
    validation: ArrayLike | None = None,
    callbacks: Callbacks = (),
    checkpoint: CheckpointLike = None,
    mesh: Mesh | None = None,
) -> Result:
    """Train a sparse autoencoder on the rows `x`. See `loss` for the penalties and `corruption`.

    ReLU codes, top-k codes and denoising train on minibatches, as L-BFGS needs a smooth loss. The
    result's loss is that of the rows without corruption.

    Args:
        key: Decides the starting weights and the order of minibatches.
        n_hidden: The number of hidden units: 200. This and the next four follow `init`.
        decoder: "sigmoid", for data in [0, 1] and sigmoid codes, or "linear".
        activation: "sigmoid", "relu", or "top_k" with `k`.
        k: The number of units that top-k codes leave active in each row.
        tied: Whether the decoder uses the encoder's weights, transposed.
        solver: `LBFGS(...)`, `Minibatch(...)`, or an optax optimiser for batches of 256.
        max_steps: The step limit, not counting the warm-up. By default 400; without L-BFGS, ten
            times the root of the row count, and at least 1,000.
        tolerance: L-BFGS stops when J falls by less than this fraction per step. By default
            5e-4, and 2e-5 below 10,000 rows, where steps are cheap.
        warmup_steps: Adam steps before the solver starts. By default their number grows with the
            root of the row count; there are none with `init`, `plain` or an optax solver.
        plain: Use the tutorial's schedule: its start, then 400 steps of L-BFGS with 100 pairs.
        init: Parameters to start from.
        validation: Held-out rows, for callbacks.
        callbacks: Functions of a `Report`, or `EarlyStopping`.
        checkpoint: A path or `Checkpoint` to save progress to, and to resume from.
        mesh: Devices to split the rows over. With several processes, each passes its own rows.

    >>> import jax
    >>> fit(jax.random.key(0), jax.numpy.eye(4), n_hidden=3).params.w1.shape
    (4, 3)
    """
    key = checks.random_key(key)
    placement = Placement.of(mesh)
    (x,) = placement.hosts.own(checks.examples("x", x))
    dtype = checks.float_dtype(x)
    schedule = Schedule(solver=solver, max_steps=max_steps, tolerance=tolerance, plain=plain)
    like = init if isinstance(init, Params) else layers.outline(1, objective.N_HIDDEN, dtype)
    keeps_activation = activation in (None, like.activation)
    shapes = layers.outline(
        x.shape[1],
        like.b1.shape[0] if n_hidden is None else n_hidden,
        dtype,
        decoder=decoder or (like.decoder if keeps_activation else None),
        activation=like.activation if activation is None else activation,
        k=like.k if k is None and keeps_activation else k,
        tied=like.is_tied if tied is None else tied,
    )
    penalties = Penalties(sparsity, sparsity_weight, weight_decay, sparsity_penalty)
    plan = AutoencoderPlan.of(
        shapes, penalties, schedule, init, warmup_steps=warmup_steps, corruption=corruption
    )
    placement.require_room(plan.memory_need(len(x)))
    plan.require_range("x", x)
    if validation is not None:
        (validation,) = placement.hosts.whole(checks.held_out(validation, x.shape[1]))

    data = {"x": x, "validation": validation, "init": plan.init, "key": key}
    with Run(callbacks, placement) as run:
        run.identify(checkpoint, Identity(data, plan.settings(), plan.functions()))
        return plan.train(run, key, Table(x, dtype), validation=validation)
