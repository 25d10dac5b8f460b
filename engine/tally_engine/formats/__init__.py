"""The frozen formats, written and read: report, digest, seal, vocabulary and training."""
