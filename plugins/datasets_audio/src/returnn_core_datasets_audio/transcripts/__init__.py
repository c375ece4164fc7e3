"""Tables of transcripts, and the audio files that their rows name."""
