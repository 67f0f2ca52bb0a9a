# Sizes are bytes to download, and with text_bytes and tokens they only serve estimates.
# A Hub file's exact size and SHA-256 come from the Hub, at the pinned revision.

fineweb-edu:
  description: Educational web pages, FineWeb-Edu's 10B-token sample
  licence: ODC-By 1.0
  repository: HuggingFaceFW/fineweb-edu
  revision: 87f09149ef4734204d70ed1d046ddc9ca3f2b8f9
  train: sample/10BT/*.parquet
  valid: sample/10BT/013_00000.parquet
  valid_documents: 10_000
  size: 28_500_000_000
  valid_size: 540_632_672
  train_files: 13
  text_bytes: 45_000_000_000
  tokens: 9_780_000_000
  vocab_size: 32_768

climbmix:
  description: NVIDIA's ClimbMix, as shuffled for nanochat
  licence: CC BY-NC 4.0, which forbids commercial use # That of its origin, whatever this copy's card says.
  commercial_use: false
  repository: karpathy/climbmix-400b-shuffle
  revision: 915333b4f8b8684f39aeaafea600fea6f43fb703
  train: shard_*.parquet
  valid: shard_06542.parquet
  valid_documents: 10_000
  size: 602_000_000_000
  valid_size: 92_000_000
  train_files: 6542
  text_bytes: 1_640_000_000_000
  tokens: 360_000_000_000
  vocab_size: 32_768

c4:
  description: English web pages, the Colossal Clean Crawled Corpus
  licence: ODC-By 1.0
  repository: allenai/c4
  revision: 1588ec454efa1a09f29cd18ddd04fe05fc8653a2
  train: en/c4-train.*.json.gz
  valid: en/c4-validation.*.json.gz
  size: 327_000_000_000
  valid_size: 325_000_000
  train_files: 1024
  text_bytes: 790_000_000_000
  tokens: 197_000_000_000
  tokenizer: TinyLlama/TinyLlama-1.1B-intermediate-step-1431k-3T@59f6f375b26bde864a6ca194a9a3044570490064

tinystories:
  description: Short stories in the words of a small child
  licence: CDLA-Sharing-1.0
  repository: roneneldan/TinyStories
  revision: f54c09fd23315a6f9c86f9dc80f725de7d8f9c64
  train: data/train-*.parquet
  valid: data/validation-*.parquet
  size: 1_000_000_000
  valid_size: 9_989_127
  train_files: 4
  text_bytes: 1_900_000_000
  tokens: 460_000_000
  vocab_size: 8192

ultratextbooks:
  description: Textbooks, most of them written by models
  licence: not known; see the data set's card
  repository: Locutusque/UltraTextbooks
  revision: main # No commit is known to pin. It is resolved on first use, and the cache records it.
  size: 22_300_000_000
  text_bytes: 22_300_000_000

smol-smoltalk:
  description: 460,000 conversations for small models, most of them written by models
  licence: Apache-2.0
  conversations: true
  repository: HuggingFaceTB/smol-smoltalk
  revision: f73fe857d519ff6ac5af2ea67c4d3834da7b8bcc
  train: data/train-*.parquet
  valid: data/test-*.parquet
  valid_documents: 1000
  size: 970_000_000
  valid_size: 48_000_000
  train_files: 4
  text_bytes: 1_800_000_000
  tokens: 420_000_000

dolly:
  description: 15,000 instructions and answers, written by Databricks' employees
  licence: CC BY-SA 3.0
  conversations: true
  repository: databricks/databricks-dolly-15k
  revision: bdd27f4d94b9c1f951818a7da7fd7aeea5dbff1a
  train: databricks-dolly-15k.jsonl
  size: 13_100_000
  text_bytes: 13_000_000
  tokens: 2_900_000

gsm8k:
  description: 7,500 school problems in arithmetic, with worked answers
  licence: MIT
  conversations: true
  repository: openai/gsm8k
  revision: 740312add88f781978c0658806c59bc2815b9866
  train: main/train-*.parquet # The test split is left to `eval`.
  size: 2_300_000
  text_bytes: 4_000_000
  tokens: 1_200_000

python-stdlib:
  description: The source of this Python's own library; needs no download
  licence: PSF-2.0

shakespeare:
  description: Tiny Shakespeare, compiled by Andrej Karpathy
  licence: Public domain
  url: https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  size: 1_115_394

# Project Gutenberg revises its files, so these are known by their titles, not by hashes.
gadsby:
  description: Gadsby, Ernest Vincent Wright's novel without the letter e
  licence: &gutenberg Public domain in the USA
  url: https://www.gutenberg.org/cache/epub/47342/pg47342.txt
  title: Gadsby
  size: 300_000

bible:
  description: The King James Bible
  licence: *gutenberg
  url: https://www.gutenberg.org/cache/epub/10/pg10.txt
  title: King James
  size: 4_400_000

moby_dick:
  description: Moby Dick, by Herman Melville
  licence: *gutenberg
  url: https://www.gutenberg.org/files/2701/2701-0.txt
  title: Moby Dick
  size: 1_280_000

alice:
  description: Alice's Adventures in Wonderland, by Lewis Carroll
  licence: *gutenberg
  url: https://www.gutenberg.org/files/11/11-0.txt
  title: Adventures in Wonderland
  size: 170_000

poe:
  description: The Works of Edgar Allan Poe, volume 1
  licence: *gutenberg
  url: https://www.gutenberg.org/files/2147/2147-0.txt
  title: Edgar Allan Poe
  size: 600_000

war_and_peace:
  description: War and Peace, by Leo Tolstoy
  licence: *gutenberg
  url: https://www.gutenberg.org/files/2600/2600-0.txt
  title: War and Peace
  size: 3_400_000

iliad:
  description: The Iliad, in Alexander Pope's translation
  licence: *gutenberg
  url: https://www.gutenberg.org/files/6130/6130-0.txt
  title: Iliad
  size: 1_200_000

grimm:
  description: Grimms' Fairy Tales
  licence: *gutenberg
  url: https://www.gutenberg.org/files/2591/2591-0.txt
  title: Fairy Tales
  size: 560_000
