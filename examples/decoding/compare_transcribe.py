"""Runs transcribe, and compares it with transformers in f32. `make check-transcribe` calls this."""

import math
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from checking import Example, Tensors, close_logits, report, same
from compare import RELATIVE_L2, Finding, at_most, worst_relative_l2

SAMPLE_RATE = 16000
WINDOW_FRAMES = 3000
PCM, IEEE_FLOAT = 1, 3

# The rate, the channels and the bits of a sample. 32 bits are a float.
WAV_FORMS = [(16000, 1, 16), (8000, 1, 8), (22050, 1, 16), (44100, 2, 24), (48000, 2, 32), (96000, 6, 16)]

# The voice of espeak-ng, and what it says. The last takes more than 30 seconds.
SPEECHES = [
    ("en-us", "Hello, this is a test of the speech recognition system."),
    ("de", "Guten Morgen, wie geht es dir? Das Wetter ist heute sehr schön."),
    (
        "en-us",
        "Good morning, and welcome to the station. The next train will leave in ten minutes. "
        "Please keep your bags with you at all times. You can buy a ticket from the machine near the door. "
        "There is a small shop on the first floor, and it is open every day. "
        "If you need help, please ask one of the people in the office. "
        "We are sorry that the last train was late. Thank you very much, and have a nice day.",
    ),
]


def write_wav(path: Path, samples: torch.Tensor, rate: int, bits: int) -> Path:
    """`samples` is [frames][channels], from -1 to 1."""
    if bits == 32:
        data = samples.float().numpy().tobytes()
    else:
        levels = (samples * 2 ** (bits - 1)).round().int() + (128 if bits == 8 else 0)
        data = levels.reshape(-1, 1).view(torch.uint8)[:, : bits // 8].numpy().tobytes()
    channels = samples.shape[1]
    frame = channels * bits // 8
    form = struct.pack("<HHIIHH", IEEE_FLOAT if bits == 32 else PCM, channels, rate, rate * frame, frame, bits)
    chunks = b"WAVEfmt " + struct.pack("<I", len(form)) + form + b"data" + struct.pack("<I", len(data)) + data
    path.write_bytes(b"RIFF" + struct.pack("<I", len(chunks)) + chunks)
    return path


def tone(rate: int, hertz: float) -> torch.Tensor:
    """One second, which fades in and out."""
    time = torch.arange(rate, dtype=torch.float64) / rate
    return 0.3 * torch.sin(2 * math.pi * hertz * time) * torch.sin(math.pi * time) ** 2


def relative_l2(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.double() - expected).norm() / expected.norm())


def check_messages(example: Example) -> Iterator[Finding]:
    path = example.scratch / "bad.wav"
    yield example.refuses("a missing file", "No such file", example.model, path)
    path.write_text("This is no sound, whatever the name of the file says.")
    yield example.refuses("a text file", "cannot be read as audio", example.model, path)
    write_wav(path, torch.zeros(0, 1), SAMPLE_RATE, 32)
    yield example.refuses("a file without samples", "holds no samples", example.model, path)
    write_wav(path, torch.full((9, 1), math.nan), SAMPLE_RATE, 32)
    yield example.refuses("a file of NaNs", "not a finite number", example.model, path)
    write_wav(path, torch.zeros(9, 1), SAMPLE_RATE, 16)
    transformers.GPT2Config().save_pretrained(example.scratch)
    yield example.refuses("a model of another architecture", "its model_type is 'gpt2'", example.scratch, path)


def make_config_folder(folder: Path) -> Path:
    """Reading a sound needs no weights, so these checks download none."""
    transformers.WhisperConfig().save_pretrained(folder)
    transformers.GenerationConfig(decoder_start_token_id=1, eos_token_id=0, no_timestamps_token_id=2).save_pretrained(
        folder
    )
    return folder


def features_of(samples: torch.Tensor, bins: int) -> torch.Tensor:
    """[1][bins][frames]"""
    is_long = len(samples) > 30 * SAMPLE_RATE
    features: torch.Tensor = transformers.WhisperFeatureExtractor(feature_size=bins)(
        samples.numpy(),
        sampling_rate=SAMPLE_RATE,
        return_tensors="pt",
        truncation=False,
        padding="longest" if is_long else "max_length",
    ).input_features
    return features


def compare_reading(example: Example) -> Iterator[Finding]:
    folder, path = make_config_folder(example.scratch / "config"), example.scratch / "sound.wav"
    for rate, channels, bits in WAV_FORMS:
        # Each channel has a pitch of its own. A whistle above 8 kHz must vanish, and not fold back.
        pitches = [440.0 * (channel + 1) for channel in range(channels)]
        whistle = tone(rate, 10000) if rate > 20000 else 0
        write_wav(path, torch.stack([tone(rate, pitch) + whistle for pitch in pitches], 1), rate, bits)
        found = example.run("--spectrogram", folder, path)[1]["samples"]
        expected = torch.stack([tone(SAMPLE_RATE, pitch) for pitch in pitches]).mean(0)
        limit = 2e-2 if bits == 8 else 2e-4  # rounding to 8 bits alone errs by 1.7%
        yield at_most(f"{rate} Hz, {channels} x {bits} bits: relative L2", relative_l2(found, expected), limit)

    torch.manual_seed(0)
    for seconds in (1.0, 31.003):
        noise = (torch.rand(int(seconds * SAMPLE_RATE), 1) - 0.5) / 10
        noise[:SAMPLE_RATE, 0] += tone(SAMPLE_RATE, 440)
        found = example.run("--spectrogram", folder, write_wav(path, noise, SAMPLE_RATE, 32))[1]["spectrogram"]
        error = float((found - features_of(noise[:, 0], found.shape[1])[0].T).abs().max())
        yield at_most(f"the spectrogram of {seconds:.0f} s: largest difference", error, 1e-3)


def compare_logits(name: str, model: Any, features: torch.Tensor, saved: Tensors) -> Iterator[Finding]:
    """Gives transformers the example's windows and tokens. Suppressed tokens are left out on both sides.

    The logits of one of Whisper's steps share an offset, which changes no probability and takes most of the rounding.
    Where it happens to be near zero, that step's plain relative error is large. So the bound is on all steps together
    as they are, and on each step without its offset.
    """
    prompt, steps = saved["prompt"].tolist(), saved["first_steps"].tolist()
    expected = []
    for frame, first, limit in zip(saved["first_frames"].tolist(), steps, [*steps[1:], None], strict=True):
        window = features[:, :, frame : frame + WINDOW_FRAMES]
        window = torch.nn.functional.pad(window, (0, WINDOW_FRAMES - window.shape[2]))
        ids = prompt + saved["chosen"][first:limit][len(prompt) - 1 : -1].tolist()
        expected.append(model(window, decoder_input_ids=torch.tensor([ids])).logits[0])
    found = saved["logits"][steps[0] :]
    both = torch.stack([found, torch.cat(expected)]).masked_fill(found == -math.inf, math.nan)
    plain, centred = both.nan_to_num(), (both - both.nanmean(2, keepdim=True)).nan_to_num()
    together = f"{name}: logits (the worst step has {worst_relative_l2(plain[0], plain[1]):.2g}), relative L2 of all"
    yield at_most(together, relative_l2(plain[0], plain[1]), RELATIVE_L2["f16"])
    yield close_logits(f"{name}, each step less its mean", centred[0], centred[1])


def compare_speech(example: Example, voice: str, text: str) -> Iterator[Finding]:
    path = example.scratch / "speech.wav"
    subprocess.run(["espeak-ng", "-v", voice, "-s", "130", "-w", path, text], check=True)
    output, saved = example.run(example.model, path)
    name = f"{len(saved['samples']) / SAMPLE_RATE:.0f} s of {voice}"

    model = transformers.WhisperForConditionalGeneration.from_pretrained(example.model, dtype=torch.float32).eval()
    features = features_of(saved["samples"], model.config.num_mel_bins)
    is_long = features.shape[2] > WINDOW_FRAMES
    expected = model.generate(features, return_timestamps=is_long, return_segments=True)

    # A window gives one or more segments, each of which holds all of that window's tokens.
    windows: list[list[int]] = []
    for segment in expected["segments"][0]:
        if segment["idxs"][0] == len(saved["prompt"]):
            windows.append(segment["result"].tolist())
    prompt, steps = saved["prompt"].tolist(), saved["first_steps"].tolist()
    limits = [*steps[1:], None]
    found = [prompt + saved["chosen"][a + len(prompt) - 1 : b].tolist() for a, b in zip(steps, limits, strict=True)]
    yield same(f"{name}: greedy tokens, {[len(window) for window in windows]} in its windows", found, windows)
    yield from compare_logits(name, model, features, saved)

    tokenizer = transformers.AutoTokenizer.from_pretrained(example.model)
    said = tokenizer.decode(expected["sequences"][0], skip_special_tokens=True, clean_up_tokenization_spaces=False)
    yield Finding(f"{name}: prints {said!r}", said.strip() in [line.strip() for line in output.splitlines()])


def compare(example: Example) -> Iterator[Finding]:
    yield from check_messages(example)
    yield from compare_reading(example)
    for voice, text in [] if example.is_brief else SPEECHES:
        yield from compare_speech(example, voice, text)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    sys.exit(report(__doc__, compare))
