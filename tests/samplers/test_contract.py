"""What the engine and library users rely on, for every sampler."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from genrecon.samplers.autograd import AutogradEnergy
from genrecon.samplers.catalogue import SAMPLERS
from genrecon.samplers.parts.core import tree_map
from genrecon.samplers.parts.plan import make_plan, schedule
from genrecon.samplers.recipe import CompleteRecipe
from genrecon.samplers.run import sample
from genrecon.schema.sampler import SPECS
from tests.samplers.targets import Linear, Warped, normal

every = pytest.mark.parametrize("name", SAMPLERS)
EXACT = [name for name, sampler in SAMPLERS.items() if sampler.exact]


def begin(name, energy, position, **settings):
    spec = SPECS[name](steps=20)
    sampler = SAMPLERS[name](**spec.structure())
    plan = make_plan(position, options=spec.options(), **settings)
    noise = normal(len(position), sampler.normals(position.shape[1]), seed=99).to(position)
    opening = schedule(plan, torch.zeros_like(plan.beta), 1)[0]
    return sampler, plan, sampler.init(energy, energy(position), opening, noise)


def advance(sampler, energy, plan, state, first, noise):
    for controls, normals in zip(schedule(plan, first, len(noise)), noise, strict=True):
        state, _ = sampler.step(energy, state, controls, normals)
    return state


def joined(*trees):
    return tree_map(lambda *parts: torch.cat(parts), *trees)


@every
def test_a_chain_ignores_neighbours_at_other_steps_with_other_settings_or_nan(name):
    energy, zero = Warped(), torch.zeros(2, 1).double()
    sampler, plan, state = begin(name, energy, normal(2, 3), burn_in=8, schedule="geometric", anneal_steps=5)
    _, other_plan, other = begin(
        name, energy, normal(2, 3, seed=1), beta=4.0, step_size=0.01, radius=9.0, burn_in=15
    )
    _, _, broken = begin(name, energy, torch.full((2, 3), torch.nan).double())
    noise = normal(10, 6, sampler.normals(3), seed=2)

    alone = advance(sampler, energy, plan, state, zero, noise[:, :2])
    plans, states = joined(plan, other_plan, plan), joined(state, other, broken)
    together = advance(sampler, energy, plans, states, joined(zero, zero + 3, zero), noise)
    torch.testing.assert_close(tree_map(lambda part: part[:2], together), alone)
    torch.testing.assert_close(alone.point, energy(alone.point.position))
    assert not torch.equal(alone.point.position, state.point.position)


@pytest.mark.parametrize("name", [name for name, sampler in SAMPLERS.items() if sampler.capturable])
def test_a_capturable_step_reads_no_value_and_keeps_its_shapes(name):
    # A meta tensor has no values, so any sync with the host raises.
    position = torch.empty(2, 3, device="meta")
    sampler, plan, state = begin(name, Linear(), position)
    after = advance(sampler, Linear(), plan, state, plan.beta, position.new_empty(1, 2, sampler.normals(3)))
    assert [(x.shape, x.dtype) for x in tree_leaves(after)] == [
        (x.shape, x.dtype) for x in tree_leaves(state)
    ]


@every
def test_tuning_stops_with_the_burn_in_and_a_given_step_size_is_kept(name):
    energy, zero = Warped(), torch.zeros(4, 1).double()
    sampler, plan, state = begin(name, energy, normal(4, 3), burn_in=10)
    plan = plan._replace(step_size=torch.tensor([[torch.nan], [torch.nan], [0.01], [0.03]]).double())
    noise = normal(15, 4, sampler.normals(3), seed=1)
    tuned = advance(sampler, energy, plan, state, zero, noise[:11])
    later = advance(sampler, energy, plan, tuned, zero + 11, noise[11:])
    assert (tuned.step_size != state.step_size).all()
    assert later.step_size[2:, 0].tolist() == pytest.approx([0.01, 0.03])
    for field in {"step_size", "mass", "rmsprop", "lbfgs", "memory"} & set(state._fields):
        torch.testing.assert_close(getattr(later, field), getattr(tuned, field), rtol=0, atol=0)


@every
def test_no_draw_leaves_the_ball(name):
    run = sample(
        SAMPLERS[name](), Linear(), 0.05 * normal(16, 3), steps=25, burn_in=12, radius=0.4, beta=30.0
    )
    assert 0.35 < run.positions.norm(dim=2).max() <= 0.4


@every
def test_a_spec_prices_and_describes_its_sampler(name):
    spec, energy = SPECS[name](), Linear()
    sampler, plan, state = begin(name, energy, normal(2, 3))
    energy.calls = 0
    advance(sampler, energy, plan, state, plan.beta, normal(1, 2, sampler.normals(3)))
    assert 1 <= energy.calls <= spec.cost(3)
    assert set(spec.options()) == set(sampler.options)
    assert sampler.exact != hasattr(spec, "batch_size")
    assert sampler.optimiser == (spec.draws == 1)


@pytest.mark.parametrize("name", EXACT)
def test_acceptance_tends_to_one_as_the_step_shrinks(name):
    run = sample(SAMPLERS[name](), Warped(), normal(64, 3), steps=6, step_size=1e-4)
    assert run.acceptance.mean() > 0.99


@pytest.mark.parametrize("name", EXACT)
def test_a_rejected_chain_repeats_its_state(name):
    start = normal(8, 3)
    run = sample(SAMPLERS[name](), Linear(), start, steps=4, burn_in=0, step_size=1e150)
    assert torch.equal(run.positions, start[:, None].expand(-1, 4, -1))
    assert not run.acceptance.any()


@pytest.mark.parametrize(("name", "steps"), [("mala", 400), ("rwmh", 400), ("hmc", 160)])
def test_the_step_size_reaches_the_target_acceptance(name, steps):
    run = sample(SAMPLERS[name](), Linear(), normal(64, 3), steps=steps, options={"target_acceptance": 0.45})
    assert run.acceptance.mean() == pytest.approx(0.45, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("rwmh", 1000), ("hmc", 100)])
def test_the_mass_learns_the_targets_scales(name, steps):
    scales = torch.tensor([0.1, 1.0, 10.0]).double()
    energy = AutogradEnergy(lambda z: (z / scales).square().sum(1) / 2)
    run = sample(SAMPLERS[name](), energy, normal(8, 3), steps=steps, burn_in=steps - 1)
    assert (run.state.mass.preconditioner.scale / scales).log().abs().max() < 0.4


def test_the_driver_thins_from_the_last_state_and_repeats_by_seed():
    def positions(**settings):
        return sample(SAMPLERS["sghmc"](), Linear(), normal(2, 3), steps=130, burn_in=7, **settings).positions

    assert positions().shape == (2, 123, 3)
    assert torch.equal(positions(thin=10), positions()[:, 2::10])
    assert not torch.equal(positions(seed=1), positions())


def eye(state):
    return torch.eye(3).double()


@pytest.mark.parametrize(
    ("sampler", "arguments", "message"),
    [
        (SAMPLERS["hmc"](), {"position": torch.zeros(3)}, r"\[chain, d\]"),
        (SAMPLERS["hmc"](), {"steps": 5, "burn_in": 5}, "burn_in < steps"),
        (SAMPLERS["hmc"](), {"options": {"frictoin": 1.0}}, "frictoin"),
        (SAMPLERS["hmc"](), {"decay": 0.5}, "decay"),
        (SAMPLERS["hmc"](), {"radius": 0.01}, "outside the radius"),
        (SAMPLERS["hmc"](), {"energy": AutogradEnergy(lambda z: z.sum())}, "one energy for each chain"),
        (CompleteRecipe(eye), {}, "step_size"),
        (CompleteRecipe(lambda z: -eye(z)), {"step_size": 0.1}, "semidefinite"),
        (CompleteRecipe(eye, eye), {"step_size": 0.1}, "skew"),
        (CompleteRecipe(eye, momenta=3), {"step_size": 0.1}, "6 × 6"),
    ],
)
def test_the_driver_names_what_is_wrong(sampler, arguments, message):
    with pytest.raises(ValueError, match=message):
        sample(sampler, **{"energy": Linear(), "position": normal(2, 3), **arguments})
