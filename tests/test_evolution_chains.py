"""Random chains of edits to random schemas: `load` and `diff` agree, and are right."""

import importlib
import itertools
import json
import random

import numpy as np
import pytest
import torch

from .random_edits import Schema

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# An odd seed gives two members.
QUICK = [("protobuf", 0), ("avro", 53)]
CHAINS = [
    pytest.param(*each, marks=() if each in QUICK else pytest.mark.fuzz)
    for each in itertools.product(["protobuf", "avro"], range(100))
]


class Version:
    """One state of a schema, compiled."""

    def __init__(self, build, schema):
        self.options = schema.options()
        self.target = schema.target.name
        self.path = build.write(
            "s.avsc" if schema.is_avro else "s.proto", schema.text()
        )
        self.package = build.files(self.path, *self.options)

    def runtime(self, name):
        return importlib.import_module(f".._runtime.{name}", self.package.__name__)

    def sample(self):
        testing = self.runtime("testing")
        records = self.runtime("tools.sample.sampler").sample_records(
            self.package.Model(), 60
        )
        return testing.written(self.package.loader.reader, records)

    def load(self, file):
        return self.package.load(file, format=self.package.loader.reader.formats[0])

    def probabilities(self, model, file):
        rows = model.predict(self.load(file))
        return [row[f"{self.target}_probabilities"] for row in rows]

    def diff(self, schemac, old):
        code, out, err = schemac("diff", old.path, self.path, "--json", *self.options)
        assert code < 2, err
        return code, json.loads(out)


@pytest.mark.parametrize(("language", "seed"), CHAINS)
def test_a_checkpoint_follows_compatible_edits(
    build, schemac, monkeypatch, language, seed
):
    rng = random.Random(f"{language}{seed}")
    schema = Schema(rng, language)
    old = Version(build, schema)
    # So that every part of the blend is there, whatever it is worth.
    monkeypatch.setattr(old.runtime("tools.blend.rows"), "_FEWEST_HELD", 1)
    monkeypatch.setattr(
        old.runtime("tools.blend.fitting"),
        "shares_of",
        lambda parts, _: np.array([each is not None for each in parts]) / 2,
    )
    torch.manual_seed(seed)
    model = old.package.Model(old.package.Config(dim=8, members=1 + seed % 2))

    for step in range(3):
        # A model that is not trained in between must still suit the first records.
        if not step or rng.random() < 0.5:
            file = old.sample()
            model.fit(old.load(file), epochs=1, learning_rate=0.05, progress=False)
            expected = old.probabilities(model, file)
            embeddings = model.eval().embed(old.load(file))
        model.save("m")
        for edit in rng.choices(Schema.COMPATIBLE, k=5):
            edit(schema)
        new = Version(build, schema)

        model = new.package.Model.load("m")

        torch.testing.assert_close(
            model.embed(new.load(file)), embeddings, atol=1e-5, rtol=1e-5
        )
        for now, before in zip(new.probabilities(model, file), expected, strict=True):
            assert now == pytest.approx(dict.fromkeys(now, 0) | before, abs=1e-5)
        code, report = new.diff(schemac, old)
        assert (code, report["checkpoints"], report["records"]) == (0, "loads", "read")
        old = new

    model.save("m")
    rng.choice(Schema.BREAKING)(schema)
    new = Version(build, schema)
    code, report = new.diff(schemac, old)
    assert (code, report["checkpoints"]) == (1, "migrate")
    with pytest.raises(new.package.CheckpointError) as refusal:
        new.package.Model.load("m")
    losses = [each for each in report["changes"] if each["checkpoints"] != "loads"]
    assert f"{losses[0]['subject']}: {losses[0]['change']}" in str(refusal.value)
    assert (
        new.package.Model.load("m", migrate=True)
        .embed(new.load(new.sample()))
        .isfinite()
        .all()
    )
