"""A pretrained encoder for a text field. The one here knows 400 words' meanings."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from .conftest import array, container, record, rows_of, runtime
from .test_export import assert_agrees, untraced

services = pytest.mark.services
SCHEMA = record(note=["null", "string"], tags=array("string"), n="int", y="boolean")
WORDS = ["".join(random.Random(i).choices("abcdefghij", k=6)) for i in range(400)]


def write_encoder(folder, seed=0):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    vocabulary = {word: index for index, word in enumerate([*WORDS, "?"])}
    tokenizer = Tokenizer(WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    weights = np.random.default_rng(seed).normal(0, 0.2, (401, 8)).astype(np.float32)
    weights[:, 0] = np.arange(401) % 2
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, weights)]).save(str(folder))
    return str(folder)


def records(words, count=600):
    picks = random.Random(0).choices(words, k=count)
    return [{"note": WORDS[i], "tags": [], "n": 0, "y": i % 2 == 1} for i in picks]


@pytest.fixture
def package(build):
    yield (package := build.avro(SCHEMA, "--target", "y"))
    runtime(package, "tools.pretrained")._encoder.cache_clear()


def fitted(package, encoder):
    torch.manual_seed(0)
    model = package.Model(package.Config(members=2), {"note": encoder, "tags": encoder})
    model.fit(package.load(records(range(300))), epochs=10, progress=False)
    return model.eval()


@services
@pytest.mark.filterwarnings("ignore::UserWarning")
class TestWithAnEncoder:
    def test_it_knows_words_that_training_lacked(self, package, command):
        Path("a.avro").write_bytes(container(SCHEMA, records(range(300))))
        Path("b.avro").write_bytes(container(SCHEMA, later := records(range(300, 400))))
        flag = f"--pretrained=note={write_encoder(Path('e'))}"

        assert (
            command(package, "train", "a.avro", "-o", "m", flag, "--epochs=10")[0] == 0
        )

        rows = rows_of(command(package, "predict", "b.avro", "-m", "m")[1])
        assert (
            np.mean([a["y"] == b["y"] for a, b in zip(rows, later, strict=True)]) > 0.95
        )

    def test_each_distinct_string_is_encoded_once(self, package, tmp_path, monkeypatch):
        from sentence_transformers import SentenceTransformer

        seen, encode = [], SentenceTransformer.encode
        monkeypatch.setattr(
            SentenceTransformer,
            "encode",
            lambda own, texts, **e: seen.extend(texts) or encode(own, texts, **e),
        )

        fitted(package, write_encoder(tmp_path)).predict(
            package.load(records(range(400)))
        )

        assert len(seen) == len(set(seen)) > 300

    def test_a_checkpoint_needs_that_encoder_wherever_it_is(self, package, tmp_path):
        model = fitted(package, write_encoder(tmp_path / "first"))
        model.save(path := tmp_path / "m")
        data = package.load(
            [*records(range(400), 9), {"note": None, "tags": [""], "n": 0}]
        )
        expected, moved = model.predict(data), (tmp_path / "first").rename(
            tmp_path / "b"
        )
        assert_agrees(untraced(package, model, data), model, data)
        runtime(package, "tools.pretrained")._encoder.cache_clear()

        def predict(folder):
            encoders = folder and dict.fromkeys(["note", "tags"], str(folder))
            return package.Model.load(path, encoders).predict(data)

        assert predict(moved) == expected
        with pytest.raises(package.UsageError, match="cannot open .*first"):
            predict(None)
        with pytest.raises(package.UsageError, match="not the encoder that 'note'"):
            predict(write_encoder(tmp_path / "other", seed=1))


def test_mistakes_are_named(package, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)

    with pytest.raises(package.UsageError, match="'n' is not read as text"):
        package.Model(encoders={"n": "some/model"})
    with pytest.raises(package.UsageError, match="pip install sentence-transformers"):
        package.Model(encoders={"note": "x/y"}).calibrate(package.load(records([1])))
    package.Model().calibrate(package.load(records([1]))).save(tmp_path / "m")
    with pytest.raises(package.CheckpointError, match="m: it was trained without"):
        package.Model.load(tmp_path / "m", {"note": "x/y"})
