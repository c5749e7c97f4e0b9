"""A plain decoder: its searches, its conversations and its memory."""

import dataclasses
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenon
from onnxruntime_test.python import folders
from onnxruntime_test.python.folders import TINY, prompt

REFERENCE = folders.Reference(folders.llama())
GREEDY = REFERENCE.greedy(prompt(5), 30)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return folders.write(tmp_path_factory.mktemp("llama"), {"model": folders.llama()})


@pytest.fixture(scope="module")
def model(folder):
    return tenon.LanguageModel(folder)


def options(**values):
    result = tenon.SessionOptions()
    for name, value in values.items():
        setattr(result, name, value)
    return result


def log_probabilities(tokens):
    logits = REFERENCE.logits(tokens).astype(np.float64)
    return logits - np.logaddexp.reduce(logits)


@pytest.mark.parametrize("chunk_size", [0, 1, 2, 4])
def test_greedy_tokens_do_not_depend_on_the_chunks(model, chunk_size):
    assert len(set(GREEDY)) > 10
    assert model.generate(prompt(5), max_length=30, chunk_size=chunk_size) == GREEDY


def test_results_have_the_form_of_the_prompts(model):
    assert model.generate([prompt(5)], max_new_tokens=3) == [GREEDY[:8]]
    assert model.generate(np.array([prompt(5)] * 2), max_length=8) == [GREEDY[:8]] * 2
    assert model.generate(np.array(prompt(5), np.int32), max_length=np.int64(5)) == prompt(5)
    assert model.generate([]) == []
    assert len(model.generate(prompt(5))) == model.context_length == TINY.positions


@pytest.mark.parametrize("chunk_size", [0, 3])
def test_unequal_prompts_give_what_each_gives_alone(model, chunk_size):
    # The longest ends first, so that its padding would outgrow the context.
    prompts = [prompt(length, length) for length in (1, 60, 7, 8, 33)] + [[5, 0, 0]]
    expected = [REFERENCE.greedy(each, 64) for each in prompts]
    assert model.generate(prompts, chunk_size=chunk_size) == expected


def test_an_end_token_is_kept_and_min_length_puts_it_off(model):
    end = GREEDY[9]
    assert end not in GREEDY[5:9]
    other = REFERENCE.greedy(prompt(5, 1), 30)
    other = other[: other.index(end, 5) + 1] if end in other[5:] else other
    both = model.generate([prompt(5), prompt(5, 1)], max_length=30, eos_token_id=end)
    assert both == [GREEDY[:10], other]

    longer = model.generate(prompt(5), max_length=30, eos_token_id=[end], min_length=10)
    assert longer[:9] == GREEDY[:9]
    assert longer[9] == np.argsort(REFERENCE.logits(GREEDY[:9]))[-2]
    assert model.generate(prompt(5), eos_token_id=end, min_length=9) == GREEDY[:10]


def test_the_repetition_penalty_applies_once_for_each_token(model):
    tokens = prompt(5) * 2
    while len(tokens) < 40:
        logits = REFERENCE.logits(tokens)
        seen = list(set(tokens))
        logits[seen] = np.where(logits[seen] < 0, logits[seen] * 1.2, logits[seen] / 1.2)
        tokens.append(int(logits.argmax()))
    assert tokens != REFERENCE.greedy(tokens[:10], 40)
    assert model.generate(tokens[:10], max_length=40, repetition_penalty=1.2) == tokens


@pytest.mark.parametrize("size", [1, 2])
def test_no_ngram_repeats(model, size):
    def repeats(tokens):
        grams = [tuple(tokens[i : i + size]) for i in range(len(tokens) - size + 1)]
        return len(grams) - len(set(grams))

    assert repeats(model.generate([3])) > 0
    assert repeats(model.generate([3], no_repeat_ngram_size=size)) == 0


@pytest.mark.parametrize(
    ("top_k", "top_p", "temperature"), [(5, 0, 1), (0, 0.3, 1), (20, 0.6, 0.5), (0, 1, 0.3)]
)
def test_samples_follow_the_distribution(model, top_k, top_p, temperature):
    scaled = log_probabilities(prompt(5)) / temperature
    order = np.argsort(-scaled)[: top_k or None]
    chances = np.exp(scaled[order] - np.logaddexp.reduce(scaled[order]))
    chances = chances[np.cumsum(chances) - chances < (top_p or 2)]
    chances /= chances.sum()

    search = {"top_k": top_k, "top_p": top_p, "temperature": temperature, "random_seed": 1}
    samples = model.generate(
        prompt(5), max_length=6, do_sample=True, num_return_sequences=1000, **search
    )
    counts = Counter(each[-1] for each in samples)
    assert set(counts) <= set(order[: len(chances)])
    for token, chance in zip(order, chances, strict=False):
        assert abs(counts[token] - 1000 * chance) <= 4 * np.sqrt(1000 * chance) + 1


def test_a_seed_repeats_a_sample_in_any_company(model):
    search = {"do_sample": True, "max_length": 30}
    sample = model.generate(prompt(5), random_seed=7, **search)
    assert model.generate([prompt(9), prompt(5)], random_seed=7, **search)[1] == sample
    assert prompt(5) + list(model.stream(prompt(5), random_seed=7, **search)) == sample
    assert model.generate(prompt(5), random_seed=8, **search) != sample
    assert model.generate(prompt(5), **search) != model.generate(prompt(5), **search)
    assert model.generate(prompt(5), temperature=0, **search) == GREEDY
    assert model.generate(prompt(5), top_k=1, **search) == GREEDY


def test_beams_keep_the_likeliest_sequences(model):
    beams = [(0.0, prompt(5))]
    for _ in range(12):
        longer = [
            (score + each, [*tokens, token])
            for score, tokens in beams
            for token, each in enumerate(log_probabilities(tokens))
        ]
        beams = sorted(longer, reverse=True)[:4]
    assert beams[0][1] != GREEDY[:17]
    found = model.generate(
        [prompt(9), prompt(5)], max_length=17, num_beams=4, num_return_sequences=3
    )
    assert found[3:] == [tokens for _, tokens in beams[:3]]


def test_a_conversation_appends_and_rewinds(model):
    conversation = model.conversation(max_new_tokens=6)
    conversation.append(prompt(5))
    assert list(conversation) == GREEDY[5:11]
    conversation.append(prompt(7, 1))
    assert [*GREEDY[:11], *prompt(7, 1), *conversation] == REFERENCE.greedy(
        GREEDY[:11] + prompt(7, 1), 24
    )
    for length in (20, 20, 8, 1, 0):
        conversation.rewind(length)
        if length:
            expected = REFERENCE.logits(conversation.tokens)
            np.testing.assert_allclose(conversation.logits(), expected, atol=1e-5)
        conversation.append([9, 4, 2])
        assert len(conversation.tokens) == length + 3
        expected = REFERENCE.logits(conversation.tokens)
        np.testing.assert_allclose(conversation.logits(), expected, atol=1e-5)


def test_a_failed_or_cancelled_turn_loses_nothing(model):
    run_options = tenon.RunOptions()
    conversation = model.conversation(run_options=run_options, max_length=30)
    conversation.append(prompt(5))
    assert list(itertools.islice(conversation, 3)) == GREEDY[5:8]
    run_options.terminate = True
    for call in (lambda: next(conversation), lambda: conversation.append([1, 2])):
        with pytest.raises(tenon.Cancelled):
            call()
    with pytest.raises(tenon.Cancelled):
        model.generate(prompt(5), run_options=run_options)
    run_options.terminate = False
    with pytest.raises(tenon.InvalidArgument, match="past the context of 64"):
        conversation.append(prompt(60))
    with pytest.raises(tenon.InvalidArgument, match="cannot rewind to 9"):
        conversation.rewind(9)
    assert list(conversation) == GREEDY[8:]


def test_threads_take_turns(model):
    barrier = threading.Barrier(4)

    def generate(seed):
        barrier.wait()
        return model.generate(prompt(5 + seed, seed), max_length=40)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(generate, range(4)))
    assert results == [REFERENCE.greedy(prompt(5 + seed, seed), 40) for seed in range(4)]


@pytest.mark.parametrize(
    ("prompts", "search", "message"),
    [
        (prompt(65), {}, r"65 tokens is past the context of 64 .*json: model.context_length"),
        ([1], {"max_length": 65}, r"max_length of 65 .*json: model.context_length"),
        (prompt(9), {"max_length": 8}, "past the max_length of 8"),
        ([[1], []], {}, "a prompt has no token"),
        ([101], {}, "token 101 is outside the vocabulary of 101"),
        ([-1], {}, "token -1 is outside"),
        ([1.5], {}, "1.5, which is not a token id"),
        (7, {}, "must be text or a list of token ids"),
        ([1], {"max_lenght": 3}, "did you mean 'max_length'"),
        ([1], {"top_k": "many"}, "top_k must be a whole number"),
        ([1], {"top_p": 1.5}, "top_p must be from 0 to 1"),
        ([1], {"temperature": float("nan")}, "temperature must be"),
        ([1], {"num_beams": 0}, "num_beams must be from 1 to 1024"),
        ([1], {"num_return_sequences": 2}, "needs as many beams, or do_sample"),
        ([1], {"inputs": {"attention_mask": [1]}}, 'makes "attention_mask" itself'),
    ],
)
def test_a_bad_request_names_its_fault(model, prompts, search, message):
    with pytest.raises(tenon.InvalidArgument, match=message):
        model.generate(prompts, **search)


WIDE = dataclasses.replace(TINY, hidden=128, ffn=2048, vocabulary=4000, positions=131_072)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    graph = folders.llama(dataclasses.replace(WIDE, positions=1024))
    return folders.write(tmp_path_factory.mktemp("wide"), {"model": graph}, WIDE)


def test_memory_does_not_depend_on_max_length(wide):
    def peak(max_length):
        model = tenon.LanguageModel(wide)
        model.generate(prompt(4), max_length=max_length, max_new_tokens=1)
        return model.memory_stats().peak.total_bytes

    assert peak(131_072) == peak(16)


@pytest.mark.parametrize("search", [{}, {"num_beams": 3}, {"float16_cache": True}])
def test_a_limit_of_the_least_plan_admits_a_prompt_in_smaller_chunks(wide, search):
    search = dict(search, max_length=604)
    half = search.pop("float16_cache", False)
    free = tenon.LanguageModel(wide, float16_cache=half)
    plan = free.plan(**search)
    assert plan.complete
    expected = free.generate(prompt(600), **search)
    peak = free.memory_stats().peak.total_bytes
    assert peak <= plan.total_bytes
    assert "num_beams" in search or peak > 0.99 * plan.total_bytes
    assert plan.minimum_bytes < peak

    capped = tenon.LanguageModel(wide, options(memory_limit=plan.minimum_bytes), float16_cache=half)
    assert capped.generate(prompt(600), **search) == expected
    assert capped.memory_stats().peak.total_bytes <= plan.minimum_bytes


def test_a_prompt_past_the_limit_is_refused_before_it_runs(wide):
    limit = tenon.LanguageModel(wide, options(plan_only=True)).plan(600).minimum_bytes
    model = tenon.LanguageModel(wide, options(memory_limit=limit))
    with pytest.raises(tenon.MemoryLimitError, match="1000 tokens needs") as refusal:
        model.generate(prompt(1000), max_new_tokens=1)
    assert refusal.value.needed_bytes > refusal.value.available_bytes
    assert model.memory_stats().peak.state_bytes == 0
    assert len(model.generate(prompt(590), max_length=600)) == 600


def test_only_the_last_logits_are_computed_and_the_arena_goes_back(wide):
    model = tenon.LanguageModel(wide)
    conversation = model.conversation()
    conversation.append(prompt(600))
    stats = model.memory_stats()
    assert stats.peak.output_bytes < 2 * 4 * WIDE.vocabulary
    assert stats.current.arena_bytes == 0 < stats.current.state_bytes
    del conversation
    model.trim()
    assert model.memory_stats().current.total_bytes == stats.current.weight_bytes


def test_embeddings_may_stay_on_disk(wide):
    resident = tenon.LanguageModel(wide)
    on_disk = tenon.LanguageModel(wide, options(embeddings_on_disk=True))
    saved = resident.plan(8).weight_bytes - on_disk.plan(8).weight_bytes
    assert saved == WIDE.vocabulary * WIDE.hidden * 4
    tokens = [3999, 0, 2048]
    assert on_disk.generate(tokens, max_length=20) == resident.generate(tokens, max_length=20)

    # Bytes are not used once they are loaded.
    copied = tenon.InferenceSession(
        (wide / "model.onnx").read_bytes(), options(embeddings_on_disk=True)
    )
    assert copied.memory_stats().current.weight_bytes == resident.plan(8).weight_bytes
