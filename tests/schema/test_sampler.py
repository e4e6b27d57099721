import pytest
from pydantic import TypeAdapter, ValidationError

from genrecon.samplers.catalogue import SAMPLERS
from genrecon.schema.sampler import ALL_SPECS, SPECS, AnySampler, CsSgld, Santa

ANY = TypeAdapter(AnySampler)


def test_every_sampler_has_a_spec():
    assert list(SPECS) == list(SAMPLERS)


@pytest.mark.parametrize("name", SPECS)
def test_a_name_alone_is_enough_and_survives_every_dump(name):
    spec = ANY.validate_python({"name": name})
    assert type(spec) is SPECS[name]
    for dump in (ANY.dump_json(spec), ANY.dump_json(SPECS[name](), exclude_unset=True)):
        assert ANY.validate_json(dump) == spec


def test_the_name_defaults_to_cs_sgld():
    assert ANY.validate_python({"steps": 7}) == CsSgld(steps=7)


def test_the_json_schema_tells_the_samplers_apart():
    schema = ANY.json_schema()
    assert len(schema["oneOf"]) == len(ALL_SPECS)
    for name, reference in schema["discriminator"]["mapping"].items():
        spec = schema["$defs"][reference.rsplit("/")[-1]]
        assert spec["properties"]["name"]["const"] == name
        # A body without a name must match one alternative only.
        assert spec.get("required", []) == ([] if name == "cs-sgld" else ["name"])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"name": "nuts" * 1000}, "name must be one of cs-sgld, gd"),
        ({"name": ["hmc"]}, "name must be one of"),
        ("hmc", "give an object"),
        ({"name": "hmc", "batch_size": 8}, "batch_size"),
        ({"name": "hmc", "leapfrog_steps": 10**6}, "leapfrog_steps"),
        ({"name": "sghmc", "friction": float("nan")}, "friction"),
        ({"name": "adam", "beta2": 1}, "beta2"),
        ({"name": "gd", "steps": 5, "burn_in": 5}, "burn_in (5) must be less"),
    ],
)
def test_a_fault_gives_one_short_error(body, words):
    with pytest.raises(ValidationError) as caught:
        ANY.validate_python(body)
    (error,) = caught.value.errors()
    text = f"{error['loc']} {error['msg']}"
    assert words in text and len(text) < 200


def test_santa_anneals_even_to_a_given_beta():
    assert Santa(beta=3).annealing.schedule == "geometric"
    assert CsSgld(beta=3).annealing.schedule == "constant"
