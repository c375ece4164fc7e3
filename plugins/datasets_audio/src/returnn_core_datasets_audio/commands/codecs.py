"""`--ffmpeg_acodec`, with which ffmpeg would read uncompressed samples otherwise than their header says."""

from returnn_core import UserError

# ffmpeg's names for libsndfile's kinds of sample. The braces take the byte order.
_CODECS = {
    "PCM_S8": "pcm_s8",
    "PCM_U8": "pcm_u8",
    "PCM_16": "pcm_s16{}",
    "PCM_24": "pcm_s24{}",
    "PCM_32": "pcm_s32{}",
    "FLOAT": "pcm_f32{}",
    "DOUBLE": "pcm_f64{}",
    "ULAW": "pcm_mulaw",
    "ALAW": "pcm_alaw",
}


def check_codec(path: str, codec: str | None) -> None:
    """Refuse a codec that would give other samples than the header does."""
    if not codec or not codec.startswith("pcm_"):
        return
    import soundfile

    try:
        info = soundfile.info(path)
    except soundfile.LibsndfileError:
        return  # Decoding it reports the fault.
    if info.format == "FLAC" or info.subtype not in _CODECS:
        return
    is_big_endian = info.endian == "BIG" or (info.endian == "FILE" and info.format in ("AIFF", "AU", "CAF"))
    stated = _CODECS[info.subtype].format("be" if is_big_endian else "le")
    if codec != stated:
        raise UserError(
            f"--ffmpeg_acodec is {codec}, but the header of {path} says {stated}, and overruling it is not supported. "
            "Leave the flag out, or convert the recording first."
        )
