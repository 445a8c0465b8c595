/* Reads a sound file, and turns it into the log-mel spectrogram that Whisper takes. */
#ifndef EXAMPLES_AUDIO_H
#define EXAMPLES_AUDIO_H

#include <stdint.h>

enum { SAMPLE_RATE = 16000, SAMPLES_PER_FRAME = 160 };

struct sound {
    float *samples; /* one channel at SAMPLE_RATE; the owner frees them */
    int64_t count;
};

struct spectrogram {
    float *values; /* [frames][bins]; the owner frees them */
    int64_t frames, bins;
};

/* Takes any rate, and gives the mean of the channels. */
struct sound read_sound(const char *path);

/* A sound that is shorter than `min_frames` is followed by silence. */
struct spectrogram log_mel_spectrogram(const struct sound *sound, int64_t bins, int64_t min_frames);

#endif
