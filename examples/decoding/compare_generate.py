"""Runs generate, and compares it with transformers in f32. `make check-generate` calls this."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from checking import Example, close_logits, report, same
from compare import Finding, at_most
from tokenizers import pre_tokenizers

TEXT = Path(__file__).with_name("perplexity.txt")
F16 = ("--weights", "f16")
GROUP_SIZE = 32

# Each prompt, with the most tokens of its answer.
PROMPTS = [
    ("What is the capital of France?", 10),
    ("Write a Python function that adds 12 and 30.", 10),
    ("Répète : « crème brûlée » 🙂 東京", 10),
]

HARD_TEXTS = [
    "The CAFÉ serves crème brûlée; naïve Ångström, İstanbul, Straße, e\u0301.",
    "東京タワーは高い。我爱北京 한국어 ΟΔΥΣΣΕΥΣ и Ёлка, مَرْحَبًا हिन्दी",
    "🙂 ab🙂cd 👩‍👩‍👧 🇫🇷 ❤️ ☃",
    "In 2024, 1234567 people paid $3.50 (20%)  7 x² ½ ٣٤ Ⅻ",
    "  two   spaces    \n\n\tand\r\n tabs\t\t no\u00a0break \u3000wide" + " " * 70 + "end  ",
    "Don't, I'M, we'll've `quoted` \"so\" \\n $(HOME) bell\a \x04\x06\x7f",
    "<|im_end|> <|im_start|>x<|eot_id|> <|im_ <|endoftext|><|endoftext|>",
    "Electroencephalographically " + "a" * 301,
]

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|start_header_id|>{{ message.role }}<|end_header_id|>\n\n"
    "{{ message.content | trim }}<|eot_id|>{% endfor %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}"
)


def load_model(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def load_tokenizer(folder: Path) -> Any:
    """This class follows tokenizer.json. The one that AutoTokenizer picks may replace the file's pre-tokenizer."""
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def chat_ids(tokenizer: Any, prompt: str) -> list[int]:
    messages = [{"role": "user", "content": prompt}]
    return list(tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False))


def with_one_mark_for_bad_bytes(text: str) -> str:
    return re.sub("\ufffd+", "\ufffd", text)


def compare_ids(example: Example, name: str, folder: Path) -> Iterator[Finding]:
    def ids_of(*arguments: object) -> list[int]:
        return [int(word) for word in example.output("--ids", *arguments).splitlines()[0].split()]

    tokenizer = load_tokenizer(folder)
    differing = [text for text in HARD_TEXTS if ids_of("--raw", folder, text) != tokenizer.encode(text)]
    yield same(f"{name}: token ids of {len(HARD_TEXTS)} hard texts", differing, [])
    yield same(f"{name}: token ids of a chat", ids_of(folder, HARD_TEXTS[4]), chat_ids(tokenizer, HARD_TEXTS[4]))


def compare_answer(
    example: Example, name: str, folder: Path, prompt: str, count: int, form: tuple[str, str] = F16
) -> Iterator[Finding]:
    tokenizer = load_tokenizer(folder)
    ids = chat_ids(tokenizer, prompt)
    expected = load_model(folder).generate(
        torch.tensor([ids]), max_new_tokens=count, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    answer = expected.sequences[0, len(ids) :].tolist()
    output, saved = example.run(*form, "--max-tokens", count, folder, prompt)
    tokens = same(f"{name}: {len(answer)} greedy tokens after {len(ids)}", saved["chosen"].tolist(), answer)
    yield tokens
    if tokens.holds:
        yield close_logits(name, saved["logits"], torch.cat(expected.logits))
        shown = answer if len(answer) == count else answer[:-1]
        text = with_one_mark_for_bad_bytes(tokenizer.decode(shown, skip_special_tokens=True))
        yield Finding(f"{name}: prints {text[:50]!r}", f"{text}\n" in with_one_mark_for_bad_bytes(output))


def compare_perplexity(example: Example, name: str, folder: Path) -> Finding:
    ids = torch.tensor([load_tokenizer(folder).encode(TEXT.read_text())])
    expected = float(load_model(folder)(ids, labels=ids).loss.exp())
    found = float(re.findall(r"tokens is (\S+)", example.output(*F16, "--perplexity", TEXT, folder))[0])
    return at_most(f"{name}: perplexity {found} against {expected:.4f}, off by", abs(found / expected - 1), 1e-2)


def make_small_model(folder: Path) -> None:
    """Random weights, with what SmolLM2 lacks: shards in f16, an untied head, and Llama 3's RoPE and tokenizer."""
    specials = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=True))
    split = pre_tokenizers.Split(tokenizers.Regex(LLAMA3_PATTERN), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bpe.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
    bpe.decoder = tokenizers.decoders.ByteLevel()
    bpe.post_processor = tokenizers.processors.TemplateProcessing(f"{specials[0]} $A", None, [(specials[0], 0)])
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1001, special_tokens=specials, initial_alphabet=as_bytes.alphabet(), show_progress=False
    )
    bpe.train_from_iterator([TEXT.read_text(), *HARD_TEXTS], trainer)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token=specials[0], chat_template=LLAMA3_TEMPLATE
    ).save_pretrained(folder)

    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    config = transformers.LlamaConfig(
        vocab_size=bpe.get_vocab_size(),
        hidden_size=64,
        intermediate_size=104,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=1024,
        rope_parameters={"rope_type": "llama3", "rope_theta": 5000.0, **scaling},
        tie_word_embeddings=False,
        initializer_range=0.15,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).half().save_pretrained(folder, max_shard_size="150KB")


def make_exact_copy(source: Path, folder: Path, bits: int) -> None:
    """Moves each weight to a level of so many bits. Quantising the copy changes nothing, so f16's limits hold."""
    model, largest = load_model(source), 2**bits - 1
    for matrix in (parameter for parameter in model.parameters() if parameter.dim() == 2):
        for group in matrix.split(GROUP_SIZE, dim=1):
            scale = 2 ** (2 * group.abs().amax(1, keepdim=True) / largest).log2().round()
            zero = largest // 2 + torch.randint(-2, 3, scale.shape)
            levels = (group / scale + zero).round().clamp(0, largest)
            levels[:, 0], levels[:, 1] = 0, largest  # the quantiser finds the scale from a group's range
            group.copy_((levels - zero) * scale)
    model.save_pretrained(folder)
    load_tokenizer(source).save_pretrained(folder)


def compare_quantised(example: Example, source: Path) -> Iterator[Finding]:
    prompt, count = TEXT.read_text()[:300], 10
    for bits in (8, 4):
        form, folder = ("--weights", f"int{bits}"), example.scratch / f"int{bits}"
        make_exact_copy(source, folder, bits)
        yield from compare_answer(example, f"the small model in {bits} bits", folder, prompt, count, form)

    def first_logits(*form: str) -> torch.Tensor:
        return example.run(*form, "--max-tokens", 1, source, prompt)[1]["logits"]

    exact, default, four = first_logits(*F16), first_logits(), first_logits("--weights", "int4")
    is_ordered = 0 < float((default - exact).norm()) < float((four - exact).norm())
    yield Finding("other weights are rounded, and by default more finely than to 4 bits", is_ordered)


def compare_endings(example: Example, folder: Path) -> Iterator[Finding]:
    prompt = "Clay"
    room = 5
    context = len(chat_ids(load_tokenizer(folder), prompt)) + room
    answer = example.run(*F16, "--context", context, folder, prompt)[1]["chosen"].tolist()
    yield same("an answer ends when the context is full", len(answer), room)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [3, answer[2]]}))
    yield from compare_answer(example, "with a second end token", folder, prompt, room)


def check_draws(example: Example, folder: Path) -> Iterator[Finding]:
    """The draws must follow the softmax of the example's own logits."""
    top_k, temperature, count = 6, 0.3, 400
    (folder / "generation_config.json").write_text("{}")

    def draw(seed: int, count: int) -> dict[str, torch.Tensor]:
        sampling = ["--top-k", top_k, "--temperature", temperature, "--seed", seed]
        return example.run(*sampling, "--max-tokens", count, folder, "Clay")[1]

    saved = draw(1, count)
    logits, ids = saved["logits"].topk(top_k)
    is_chosen = ids == saved["chosen"].unsqueeze(1)
    yield same(f"all {count} draws are among the top {top_k}", int(is_chosen.sum()), count)
    chances = (logits.double() / temperature).softmax(1)
    deviations = (is_chosen.sum(0) - chances.sum(0)).abs() / (chances * (1 - chances)).sum(0).sqrt()
    yield at_most("the count of each rank, in standard deviations from its mean:", float(deviations.max()), 4)
    start = saved["chosen"][:20].tolist()
    yield same("a seed repeats its draws", draw(1, 20)["chosen"].tolist(), start)
    yield Finding("another seed draws otherwise", draw(2, 20)["chosen"].tolist() != start)


def check_messages(example: Example) -> Iterator[Finding]:
    model, other = example.model, example.scratch / "other"
    yield example.refuses("an empty prompt", "the prompt is empty", model, "")
    yield example.refuses("a prompt longer than the context", "raise --context", model, "word " * 3000)
    yield example.refuses("a context longer than the model's", "the model has only", "--context", 10**9, model, "Hi")
    yield example.refuses("another form of weights", "must be f16, int8 or int4", "--weights", "int2", model, "Hi")
    yield example.refuses("a prompt in Latin-1", "not UTF-8", model, "caf\udce9")
    transformers.GPT2Config().save_pretrained(other)
    yield example.refuses("a model of another architecture", "its model_type is 'gpt2'", other, "Hi")
    transformers.LlamaConfig(rope_parameters={"rope_type": "linear", "factor": 2.0}).save_pretrained(other)
    yield example.refuses("another scaling of RoPE", 'rope_type is "linear"', other, "Hi")


def check_other_weights(example: Example, folder: Path) -> Iterator[Finding]:
    shape, damaged = example.scratch / "shape", example.scratch / "damaged"
    model = load_model(folder)
    model.config.save_pretrained(shape)
    output = example.output("--random-weights", "--context", 100, "--time", 2, shape)
    yield Finding("a config.json alone can be timed", "With a context of 100, a token takes" in output)

    model.model.norm.weight[0] = torch.nan
    model.save_pretrained(damaged)
    load_tokenizer(folder).save_pretrained(damaged)
    yield example.refuses("a model that gives NaN", "the logits are not numbers", "--max-tokens", 2, damaged, "Hi")
    model.lm_head.weight[5, 7] = torch.inf
    model.save_pretrained(damaged)
    yield example.refuses("quantising an infinite weight", "cannot quantise lm_head", damaged, "Hi")


def compare(example: Example) -> Iterator[Finding]:
    name, small = example.model.name, example.scratch / "small"
    yield from check_messages(example)
    yield from compare_ids(example, name, example.model)
    for prompt, count in [(PROMPTS[0][0], 4)] if example.is_brief else PROMPTS:
        yield from compare_answer(example, name, example.model, prompt, count)
    if not example.is_brief:
        yield compare_perplexity(example, name, example.model)

    make_small_model(small)
    yield from compare_ids(example, "a small Llama 3", small)
    yield from compare_answer(example, "a small Llama 3", small, TEXT.read_text(), 40)
    yield compare_perplexity(example, "a small Llama 3", small)
    yield from compare_quantised(example, small)
    yield from compare_endings(example, small)
    yield from check_draws(example, small)
    yield from check_other_weights(example, small)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    sys.exit(report(__doc__, compare))
