#include "audio.h"

#include <kiss_fftr.h>
#include <math.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdlib.h>

#include "network.h"

enum { BLOCK_FRAMES = 1 << 16, FFT_SIZE = 400, FFT_BINS = FFT_SIZE / 2 + 1 };

/* Reads to the end, since the header of a file that was recorded through a pipe has no true length. */
static struct sound read_mono(SNDFILE *file, const char *path, int channels)
{
    struct sound mono = {0};
    float *block = zeroed((size_t)BLOCK_FRAMES * channels, sizeof *block);
    for (sf_count_t frames; (frames = sf_readf_float(file, block, BLOCK_FRAMES)) > 0;) {
        mono.samples = resized(mono.samples, mono.count + frames, sizeof *mono.samples);
        for (sf_count_t frame = 0; frame < frames; frame++) {
            float sum = 0;
            for (int channel = 0; channel < channels; channel++)
                sum += block[frame * channels + channel];
            if (!isfinite(sum))
                fail("%s is damaged: its sample %lld is not a finite number", path, (long long)mono.count);
            mono.samples[mono.count++] = sum / channels;
        }
    }
    if (sf_error(file) != SF_ERR_NO_ERROR)
        fail("%s is damaged: %s", path, sf_strerror(file));
    free(block);
    return mono;
}

struct sound read_sound(const char *path)
{
    SF_INFO info = {0};
    SNDFILE *file = sf_open(path, SFM_READ, &info);
    if (!file)
        fail("%s cannot be read as audio: %s", path, sf_strerror(NULL));
    const struct sound mono = read_mono(file, path, info.channels);
    sf_close(file);
    if (mono.count == 0)
        fail("%s is empty: it holds no samples", path);
    if (info.samplerate == SAMPLE_RATE)
        return mono;

    size_t count = (mono.count * SAMPLE_RATE + info.samplerate - 1) / info.samplerate;
    float *samples = zeroed(count, sizeof *samples);
    const soxr_error_t error = soxr_oneshot(info.samplerate, SAMPLE_RATE, 1, mono.samples, mono.count, NULL, samples,
                                            count, &count, NULL, NULL, NULL);
    if (error)
        fail("%s cannot be resampled from %d Hz: %s", path, info.samplerate, error);
    free(mono.samples);
    return (struct sound){samples, (int64_t)count};
}

/* Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels for a factor of 6.4. */
static double hertz_of(double mels)
{
    return mels < 15 ? mels * 1000 / 15 : 1000 * pow(6.4, (mels - 15) / 27);
}

/* Returns [bins][FFT_BINS]: triangles of equal area, evenly spaced in mels up to half the sample rate. */
static float *make_mel_filters(int64_t bins)
{
    const double top = 15 + 27 * log(SAMPLE_RATE / 2.0 / 1000) / log(6.4), spacing = top / (bins + 1);
    float *filters = zeroed(bins * FFT_BINS, sizeof *filters);
    for (int64_t bin = 0; bin < bins; bin++) {
        const double low = hertz_of(bin * spacing), high = hertz_of((bin + 2) * spacing);
        const double peak = hertz_of((bin + 1) * spacing);
        for (int i = 0; i < FFT_BINS; i++) {
            const double hertz = (double)i * SAMPLE_RATE / FFT_SIZE;
            const double height = fmin((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            filters[bin * FFT_BINS + i] = fmax(height, 0) * 2 / (high - low);
        }
    }
    return filters;
}

/* The sound is followed by silence up to `length`, and that whole is mirrored at both ends. */
static float sample_at(const struct sound *sound, int64_t length, int64_t index)
{
    index = index < length ? llabs(index) : 2 * (length - 1) - index;
    return index < sound->count ? sound->samples[index] : 0;
}

struct spectrogram log_mel_spectrogram(const struct sound *sound, int64_t bins, int64_t min_frames)
{
    const int64_t min_length = min_frames * SAMPLES_PER_FRAME;
    const int64_t length = sound->count > min_length ? sound->count : min_length, frames = length / SAMPLES_PER_FRAME;
    float *values = zeroed(frames * bins, sizeof *values), *filters = make_mel_filters(bins);
    kiss_fftr_cfg fft = kiss_fftr_alloc(FFT_SIZE, 0, NULL, NULL);
    if (!fft)
        fail("out of memory");
    float hann[FFT_SIZE], loudest = -INFINITY;
    for (int i = 0; i < FFT_SIZE; i++)
        hann[i] = 0.5 - 0.5 * cos(2 * M_PI * i / FFT_SIZE);

    for (int64_t frame = 0; frame < frames; frame++) {
        float windowed[FFT_SIZE];
        kiss_fft_cpx spectrum[FFT_BINS];
        for (int i = 0; i < FFT_SIZE; i++)
            windowed[i] = hann[i] * sample_at(sound, length, frame * SAMPLES_PER_FRAME - FFT_SIZE / 2 + i);
        kiss_fftr(fft, windowed, spectrum);
        for (int64_t bin = 0; bin < bins; bin++) {
            float power = 0;
            for (int i = 0; i < FFT_BINS; i++)
                power += filters[bin * FFT_BINS + i] * (spectrum[i].r * spectrum[i].r + spectrum[i].i * spectrum[i].i);
            values[frame * bins + bin] = log10f(fmaxf(power, 1e-10f));
            loudest = fmaxf(loudest, values[frame * bins + bin]);
        }
    }
    /* Whisper keeps 80 dB below the loudest value, and brings that range to about -1 to 1. */
    for (int64_t i = 0; i < frames * bins; i++)
        values[i] = (fmaxf(values[i], loudest - 8) + 4) / 4;
    kiss_fftr_free(fft);
    free(filters);
    return (struct spectrogram){values, frames, bins};
}
