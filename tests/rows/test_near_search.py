"""MinHash signatures and the search among them, against exact Jaccard similarity."""

import random
import tracemalloc
from functools import cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from shardmill.columns.fingerprint import ReadColumn, RowHasher, SettledFacts
from shardmill.rows.corpus_step import SignatureFiles
from shardmill.rows.near import search
from shardmill.rows.near.minhash import MinHasher
from shardmill.rows.signatures import MINHASH, write_signatures
from tests.real_text import dictionary, fortunes
from tests.rows.planted import edited, jaccard, shingles


def sign(texts):
    array = pa.array(texts, pa.string())
    columns = {"text": ReadColumn(array, array, "text", None)}
    return MinHasher(RowHasher(SettledFacts()))(columns, columns).hashes


def stored(folder, signatures, pieces=1):
    """One generation of train, whose origins count its rows."""
    records = np.column_stack([signatures, np.arange(len(signatures), dtype=np.uint64)])
    paths = [folder / f"piece-{number}" for number in range(pieces)]
    for path, piece in zip(paths, np.array_split(records, pieces), strict=True):
        write_signatures(path, piece, MINHASH)
    return [SignatureFiles("train", paths[::-1])]


def repeats(folder, signatures, near=0.8, memory=10**9, pieces=1):
    """The row that each dropped row repeats."""
    generations = stored(folder, signatures, pieces)
    [found], _ = search.find_near_duplicates(generations, near, memory, folder)
    return dict(zip(found["origin"].tolist(), found["kept_origin"].tolist(), strict=True))


@cache
def planted(language):
    """Signatures of 500 documents and then of an edited copy of each, and the pairs' similarity."""
    if language == "en":
        texts = list(islice(dictionary(600), 50, 550))
    else:
        poems = [text for text in fortunes("zh") if 40 < len(text) < 200]
        texts = ["\n".join(poems[start : start + 3]) for start in range(0, 1500, 3)]
    chance = random.Random(language)
    shares = [0.002, 0.005, 0.01, 0.03, 0.06, 0.1, 0.15, 0.3]
    copies = [edited(text, chance.choice(shares), chance) for text in texts]
    return sign(texts + copies), np.array(list(map(jaccard, texts, copies)))


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize(
    ("near", "found_above", "kept_below"),
    [(0.8, 0.9, 0.65), (0.9, 0.97, 0.8), (0.5, 0.65, 0.35), (0.3, 0.45, 0.18)],
)
def test_planted_edits_are_found_by_their_similarity(
    tmp_path, language, near, found_above, kept_below
):
    signatures, similarities = planted(language)
    dropped = repeats(tmp_path, signatures, near)
    is_found = np.array([500 + pair in dropped for pair in range(500)])
    alike, unlike = is_found[similarities > found_above], is_found[similarities < kept_below]
    assert min(len(alike), len(unlike)) > 15
    assert alike.mean() >= 0.98
    assert unlike.mean() < 0.01


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_share_of_equal_values_is_an_unbiased_estimate(language):
    signatures, similarities = planted(language)
    values = signatures.view("<u2")
    errors = (values[:500] == values[500:]).mean(axis=1) - similarities
    assert abs(errors.mean()) < 0.01
    assert errors.std() < 1.15 * np.sqrt(np.mean(similarities * (1 - similarities)) / 128)


def test_a_chain_of_small_edits_drops_only_what_is_like_a_kept_row(tmp_path):
    chance, chain = random.Random(0), [next(islice(dictionary(1500), 60, None))]
    for _ in range(150):
        chain.append(edited(chain[-1], 0.005, chance))
    assert jaccard(chain[0], chain[-1]) < 0.2
    dropped = repeats(tmp_path, sign(chain))
    assert len(dropped) > 100
    for row, kept in dropped.items():
        assert kept < row and kept not in dropped
        assert jaccard(chain[row], chain[kept]) > 0.65


def test_later_rows_and_the_budget_change_nothing_for_earlier_rows(tmp_path):
    signatures = np.tile(planted("en")[0], (3, 1))[np.random.default_rng(0).permutation(3000)]
    whole = repeats(tmp_path, signatures, 0.5)
    assert repeats(tmp_path, signatures, 0.5, memory=1, pieces=7) == whole
    assert repeats(tmp_path, signatures[:900], 0.5) == {r: k for r, k in whole.items() if r < 900}


def test_pairs_are_found_among_pages_that_share_most_of_their_words(tmp_path):
    chance, frame = random.Random(1), " ".join(f"menu{n}" for n in range(75))
    pages = [" ".join([frame, *(f"w{page}x{n}" for n in range(25))]) for page in range(1500)]
    assert 0.55 < jaccard(*pages[:2]) < 0.62
    chosen = chance.sample(range(1500), 200)
    dropped = repeats(tmp_path, sign(pages + [pages[page] + " the end" for page in chosen]))
    assert sum(dropped.get(1500 + n) == page for n, page in enumerate(chosen)) >= 198
    assert len(dropped) <= 205


@pytest.mark.parametrize("changed", [2, 16])
def test_a_crowd_of_copies_takes_few_comparisons_each_and_little_memory(
    tmp_path, monkeypatch, changed
):
    """With 16 values changed, the copies share buckets, but are too unlike to be dropped."""
    rows, chance = 6000, np.random.default_rng(0)
    values = np.tile(sign(["one page of five words"]).view("<u2"), (rows, 1))
    values[:, :changed] = chance.integers(2**16, size=(rows, changed))
    generations, compared, alike = stored(tmp_path, values.view("<u8")), [], search._Judge._alike

    def counting(judge, signature, members):
        compared.append(int(np.count_nonzero(members)))
        return alike(judge, signature, members)

    monkeypatch.setattr(search._Judge, "_alike", counting)
    tracemalloc.start()
    [found], _ = search.find_near_duplicates(generations, 0.9, 1_000_000, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == (rows - 1 if changed == 2 else 0)
    assert max(compared) <= 88
    assert peak < 1_000_000 < values.nbytes


def test_short_texts_are_alike_only_where_they_are_equal(tmp_path):
    texts = ["yes", "no", "Yes", "2+2", "2-2", ":)", ":(", " ", "", "是", "不是", "a b c d"]
    texts += [f"item {n}" for n in range(20_000)]
    assert not any(map(shingles, texts[:12]))
    assert repeats(tmp_path, sign([*texts, "no"]), 0.3) == {len(texts): 1}


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("Caf\u00e9, ДОМ: \uff21-1 ΟΔΌΣ! Straße", "cafe\u0301 дом\n\na 1 οδός strasse"),
        ("我爱NLP。ภาษา", "我 爱 nlp ภ า ษ า"),
        ("it costs\U0001f600only \u20b9five today\u2764\ufe0f", "it costs only five today"),
        (" ".join(map(str, range(40_000))), "  ".join(map(str, range(40_000)))),
    ],
    ids=["case", "unspaced", "symbols", "long"],
)
def test_only_the_words_count(text, same):
    first, second, other = sign([text, same, same[::-1]]).tolist()
    assert first == second != other


def test_a_signature_follows_from_its_own_text_alone():
    texts = ["", "a b", *islice(dictionary(300), 40), next(dictionary(200_000)), None, "x y z u v"]
    assert (sign(texts) == np.concatenate([sign([text]) for text in texts])).all()


def test_signatures_never_change():
    """Old generations keep theirs. If this must move, raise `Dedup.correction`."""
    every_character = "".join(f"{chr(code)}a" for code in range(0x20, 0x700))
    texts = ["", "hi", "The quick brown fox jumps over the dog.", "床前明月光\uff0c疑是地上霜"]
    digest = xxhash.xxh3_64_hexdigest(sign([*texts, every_character]).tobytes())
    assert digest == "430ffeabb1e73b31"
