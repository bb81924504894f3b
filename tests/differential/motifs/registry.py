"""The list of motifs, and the random choice among them."""

MOTIFS = []


def motif(weight):
    """Registers a motif, which is then tried in proportion to its weight."""

    def register(function):
        MOTIFS.extend([function] * weight)
        return function

    return register


def grow(b):
    """Adds one motif and returns its result."""
    while True:
        chosen = b.choice(b.draft.motifs)
        # Several tries, or the motifs with many conditions would hardly ever appear.
        for _ in range(3):
            if result := b.attempt(chosen):
                return result
