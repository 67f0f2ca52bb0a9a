"""A script that runs rustbpe. That holds the GIL while it merges, so only its own process can be stopped.

It reads the split, the vocabulary's size and the texts from standard input, and writes the tokens by rank.
"""

import marshal
import sys

import rustbpe

if __name__ == "__main__":
    pattern, vocab_size, texts = marshal.loads(sys.stdin.buffer.read())
    learner = rustbpe.Tokenizer()
    # A passage may begin or end inside a character.
    decoded = (texts.pop().decode(errors="ignore") for _ in range(len(texts)))
    learner.train_from_iterator(decoded, vocab_size, buffer_size=2048, pattern=pattern)
    marshal.dump([bytes(token) for token, _ in learner.get_mergeable_ranks()], sys.stdout.buffer)
